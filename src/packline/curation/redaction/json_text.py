"""Search and edit text that may be JSON, or may hold JSON at any depth of escaping, and keep that JSON valid.

Rules search the `plain` form of a text, and `replace_spans` edits the text as it was written:

    written   {"to": "Hi\\nj\\u00f6rg@example.de", "card": 4111111111111111}
    plain     {"to": "Hi⏎jörg@example.de", "card": 4111111111111111}
    edited    {"to": "Hi\\n<EMAIL_1>", "card": "<CARD_1>"}
"""

import re
from bisect import bisect_right
from collections.abc import Iterator

Span = tuple[int, int, str]  # a start, an end, and what to put there

_LOOKALIKES = {
    **dict(zip("０１２３４５６７８９＠＋．（）", "0123456789@+.()", strict=True)),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\uff0d", "-"),
}
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "/": "/"}
# Any number of backslashes starts an escape, since each level of nesting doubles them. Quotes keep their
# backslashes, which tell the level.
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:[nrtbf/]|u[0-9a-fA-F]{4})")
_LOOKALIKE = re.compile(f"[{''.join(_LOOKALIKES)}]")
# An RE2 pattern for text that a rule's hint can judge only in its plain form.
DISGUISED = rf"\\u[0-9a-fA-F]|\\/|{_LOOKALIKE.pattern}"

_NUMBER = r"-?[0-9]++(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(
    rf'(?P<quote>\\*+")|(?P<number>{_NUMBER})|[][{{}}\n]|(?P<filler>\\++[nrt]|true|false|null|NaN|-?Infinity)'
    r'|(?P<prose>\\++|[^\s,:][^][{}"\\\n]*+)'
)
_IS_NUMBER = re.compile(_NUMBER).fullmatch
_AFTER_NUMBER = re.compile(r"(?:\.[0-9]+)?(?:\s|\\++[nrt])*+(?:[],}]|\Z)")
_COLON = re.compile(r"(?:\s|\\++[nrt])*+:")


def plain(text: str) -> str:
    """The text with JSON's escapes decoded, and with ASCII in place of other digits, spaces and dashes."""
    if "\\" in text:
        text = _ESCAPE.sub(_decoded, text)
    return text if text.isascii() else _LOOKALIKE.sub(lambda letter: _LOOKALIKES[letter[0]], text)


def _decoded(escape: re.Match[str]) -> str:
    written = escape[0].lstrip("\\")
    if written in _LETTERS:
        return _LETTERS[written]
    code = int(written[1:], 16)
    return "\ufffd" if 0xD800 <= code < 0xE000 else chr(code)  # Arrow refuses surrogates


def replace_spans(text: str, spans: list[Span], is_json: bool) -> str:
    """Replace ascending spans of `plain(text)`. `is_json` says that a lone number must be quoted too."""
    if "\\" in text:
        spans = as_written(text, spans)
    if any(_IS_NUMBER(text, start, end) and _AFTER_NUMBER.match(text, end) for start, end, _ in spans):
        spans = _with_numbers_quoted(text, spans, is_json)
    edited = _edited(text, spans)
    if len({text[start:end] for start, end, _ in spans}) > len({name for _, _, name in spans}):
        return _edited(edited, list(_repeated_keys(edited)))
    return edited


def _edited(text: str, spans: list[Span]) -> str:
    pieces, done = list[str](), 0
    for start, end, new in spans:
        pieces += text[done:start], new
        done = end
    return "".join(pieces) + text[done:]


def as_written(text: str, spans: list[Span]) -> list[Span]:
    places, shifts = [0], [0]  # from each place in the plain text on, the written text is this far ahead
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - 1)
        places.append(escape.end() - shifts[-1])
    return [
        (start + shifts[bisect_right(places, start) - 1], end + shifts[bisect_right(places, end) - 1], name)
        for start, end, name in spans
    ]


def _with_numbers_quoted(text: str, spans: list[Span], is_json: bool) -> list[Span]:
    """Widen each span that lies in a bare JSON number to the whole number, and quote its stand-in."""
    if is_json and _IS_NUMBER(text.strip()):
        return [(len(text) - len(text.lstrip()), len(text.rstrip()), f'"{spans[0][2]}"')]
    ends, quoted = [end for _, end, _ in spans], list(spans)
    for start, end, level, keys in _values(text):
        index = bisect_right(ends, start)
        if keys is None and index < len(spans) and start <= spans[index][0] and ends[index] <= end:
            quote = "\\" * (2**level - 1) + '"'
            quoted[index] = start, end, quote + spans[index][2] + quote
    return quoted


def _repeated_keys(text: str) -> Iterator[Span]:
    """Yield a suffix such as " (2)" for each key that redaction made equal to another key of its object."""
    for start, end, _, keys in _values(text):
        if keys is not None and "<" in (key := plain(text[start:end])):
            name = key
            while name in keys:
                keys[key] += 1
                name = f"{key} ({keys[key]})"
            keys[name] = 1
            if name != key:
                yield end, end, name.removeprefix(key)


def _values(text: str) -> Iterator[tuple[int, int, int, dict[str, int] | None]]:
    """Yield the span and level of each bare number and each key. A key comes with a dict for its object.

    The level is the number of strings that the JSON lies in. Nothing is parsed strictly, because the JSON may
    be cut short or stand in prose.
    """
    strings: list[int] = []  # where each open string starts
    brackets: list[list[dict[str, int]]] = [[]]  # the open brackets of each level
    for token in _TOKEN.finditer(text):
        level, opened = len(strings), brackets[-1]
        if token.lastgroup == "quote":
            # A quote has 0, 1, 3, 7... backslashes for its level. Any others are escaped backslashes.
            depth = (len(token[0]) & -len(token[0])).bit_length() - 1
            if depth < level:
                if brackets[depth] and _COLON.match(text, token.end()):
                    yield strings[depth], token.end() - 2**depth, depth, brackets[depth][-1]
                del strings[depth:], brackets[depth + 1 :]
            elif opened or token.start() == (strings[-1] if strings else 0):
                # JSON that is deeper than expected was quoted in prose, so its brackets move down with it.
                brackets[-1:] = [*([] for _ in range(depth - level)), opened, []]
                strings += [token.end()] * (depth - level + 1)
        elif token.lastgroup == "number":
            if opened and _AFTER_NUMBER.match(text, token.end()):
                yield token.start(), token.end(), level, None
        elif token.lastgroup == "prose":
            opened.clear()
        elif token[0] in "[{":
            opened.append({})
        elif token[0] in "]}":
            del opened[-1:]
        elif token[0] == "\n" and strings:  # no JSON string spans lines
            strings, brackets = [], [[]]
