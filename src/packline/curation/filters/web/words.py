"""Split English text into words and punctuation marks, much as spaCy does.

The thresholds of the Gopher and FineWeb rules count such tokens, so splitting at spaces would move them.

    "Don't pay $5.50 (or 3-4kg)!"  ->  " Do n't pay $ 5.50 ( or 3 - 4 kg ) ! "
"""

import re
from itertools import chain

# The marks that end a sentence, in the scripts of living languages that are common on the web.
SENTENCE_ENDS = ".!?։؝؞؟۔܀܁܂߹।॥၊။።፧፨᙮។៕៖៙៚᠃᠉᱾᱿‼‽⁇⁈⁉⸮。꓿꯫﹒﹖﹗！．？｡"

_QUOTES = "'\"”“`‘´’‚,„»«「」『』（）〔〕【】《》〈〉⟦⟧"
_MARKS = "…:;!?¿؟¡()[]{}<>_#*&。？！，、；：～·।،۔؛٪" + _QUOTES
_CURRENCIES = "$£€¥฿﷼" + "".join(map(chr, range(0x20A0, 0x20C0)))
_PICTURES = "¦©®°℃№™\u2500-\u25b6\u25b8-\u25f7\u2600-\u2767\u2794-\u27bf\U0001f300-\U0001f9ff"
_UNITS = "km m dm cm mm ha µm nm yd in ft kg g mg µg t lb oz m/s km/h kmh mph hPa Pa mbar m² m³ km² cm² cm³"
_SIZES = "kb KB mb MB gb GB tb TB K M G T"

_LETTER = r"[^\W\d_]"
# A letter of a script that has no capitals is in both classes.
_SMALL, _CAPITAL = r"[^\W\d_A-ZÀ-ÞΑ-ΩА-Я]", r"[^\W\d_a-zß-ÿα-ωа-я]"

_OPENER = re.compile(rf"[{re.escape(_MARKS + _CURRENCIES)}{_PICTURES}§%=—–]|\.\.+|\+(?!\d)|(?:US|C|A)\$")
_CLOSING_MARKS = frozenset(_MARKS + "—–")
_CLOSER = re.compile(
    rf"""(?: [{_PICTURES}] | ['’][sS]
        | (?<=\d) (?: [+%{_CURRENCIES}] | {"|".join([*_UNITS.split(), *_SIZES.split()])} )
        | (?: (?<={_SMALL}) | (?<=[\d%+|\-{re.escape(_MARKS)}]) | (?<={_CAPITAL}{_CAPITAL}) | (?<=°[CFK]) ) \.
    )\Z""",
    re.VERBOSE,
)
_LONGEST_CLOSER = 4
_INNER_BREAK = re.compile(
    rf"""( \.\.+ | […{_PICTURES}]
        | (?<=\d) [-+*^] (?=[\d-])
        | (?<={_LETTER}) , (?={_LETTER})
        | (?<=[^\W_]) (?: -{{1,3}} | —— | [–—~:<>=/] ) (?={_LETTER})
        | (?: (?<={_SMALL}) | (?<=[{_QUOTES}]) ) \. (?={_CAPITAL}|[{_QUOTES}])
    )""",
    re.VERBOSE,
)
_ADDRESS = re.compile(
    r"(?:[\w+.-]{2,20}://)?(?:\S{1,64}@)?(?:[^\W_][\w-]{0,63}\.){1,8}[a-z]{2,63}(?::\d+)?(?:[/?#]|\Z)"
)
_CONTRACTION = re.compile(
    r"""(?ix)
      (do|does|did|is|are|was|were|has|have|had|ca|wo|sha|ai|could|would|should|must|need|might)(n['’]?t)
    | (i|you|he|she|it|we|they|who|what|when|where|why|how|there|that|could|would|should|must|might)
      (['’](?:m|d|ll|re|ve))
    | (can)(not) | (gon)(na) | (got)(ta) | (1[0-2]|[1-9])([ap]m|[ap]\.m\.) | (i)(d)"""
)
_ABBREVIATIONS = """Mr Mrs Ms Dr Prof St Mt Jr Gen Gov Rep Rev Sen Messrs Inc Ltd Co co Corp Bros vs
    e.g i.e E.g a.m p.m Ph.D D.C N.Y Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec
    a b c d e f g h i j k l m n o p q r s t u v w x y z"""
_WHOLE_WORDS = "and/or w/o C++ '' 's ’s 'em ’em :) :( ;) :D :-) :-( ): (: :] [: =) <3"
_UNSPLIT = frozenset([*(f"{word}." for word in _ABBREVIATIONS.split()), *_WHOLE_WORDS.split()])
_LONGEST_UNSPLIT = max(map(len, _UNSPLIT))


def words_of(text: str) -> list[str]:
    return list(chain.from_iterable(map(_KNOWN.__getitem__, text.split())))


class _Known(dict[str, tuple[str, ...]]):
    """The tokens of the chunks seen lately. Most of a text's chunks have been seen before."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        tokens = _split(chunk)
        if len(self) >= 100_000:
            self.clear()
        if len(chunk) <= 40:
            self[chunk] = tokens
        return tokens


_KNOWN = _Known()


def _split(chunk: str) -> tuple[str, ...]:
    """Take the marks off both ends of a chunk that has no spaces, and then split what is left."""
    start, end = 0, len(chunk)
    openers, closers = [], []

    def is_done() -> bool:
        return end - start <= _LONGEST_UNSPLIT and (start == end or chunk[start:end] in _UNSPLIT)

    while (opener := _OPENER.match(chunk, start)) and not is_done():
        openers.append(opener[0])
        start = opener.end()
    while not is_done() and (cut := _closer_start(chunk, start, end)) < end:
        closers.append(chunk[cut:end])
        end = cut
    return (*openers, *filter(None, _split_inside(chunk[start:end])), *reversed(closers))


def _closer_start(chunk: str, start: int, end: int) -> int:
    """Where the mark or unit at the end of `chunk[start:end]` starts. Without one, this is `end`."""
    if chunk[end - 1] in _CLOSING_MARKS:
        return end - 1
    if chunk.endswith("..", start, end):
        while end > start and chunk[end - 1] == ".":
            end -= 1
        return end
    closer = _CLOSER.search(chunk, max(start, end - _LONGEST_CLOSER), end)
    return closer.start() if closer else end


def _split_inside(word: str) -> list[str]:
    if contraction := _CONTRACTION.fullmatch(word):
        return [part for part in contraction.groups() if part]
    if word.isalnum() or word in _UNSPLIT or ("." in word and _ADDRESS.match(word)):
        return [word]
    return _INNER_BREAK.split(word)
