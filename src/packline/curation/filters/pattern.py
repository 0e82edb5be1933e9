"""Drop the records that match a regular expression. RE2 runs it, so no pattern or text can stall a run."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.curation.filters.base import BatchFilter
from packline.curation.filters.messages import Messages, checked_scope, lengths_of
from packline.model.values.arrays import Ints
from packline.model.values.flags import Flags, flags_of, matching
from packline.model.values.json_values import strings_in

_EXAMPLE = "such as {pattern: '(?i)acme corp'}"
# A pattern that matches all of these is taken to match every text.
_UNLIKE_TEXTS = ["a", "Z", "7", "?", "茶", "Some words, and more.\n" * 500, "x" * 10_000]

# A tool's result is often JSON in a string, and a reply may spell out a call.
_HOLDS_JSON = r"""^\s*(?:\{\s*"|\[\s*["{\[\d]|".*\\)|\\u[0-9a-fA-F]{4}|["']\s*:\s*["'\[{].*\\"""
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')
_MOST_LAYERS = 4  # of JSON inside a string of JSON


class Pattern(BatchFilter):
    def settings(self, given: Any) -> dict[str, Any]:
        keys = given if isinstance(given, dict) else {"regex": given}
        if unknown := [key for key in keys if key not in ("regex", "of")]:
            example = "such as {pattern: {regex: '(?i)acme', of: reply}}"
            raise ValueError(f"expected `regex` or `of`, not {unknown[0]!r:.40}, {example}")
        given_regex: Any = keys.get("regex")
        regexes = given_regex if isinstance(given_regex, list) else [given_regex]
        if not regexes or not all(isinstance(regex, str) for regex in regexes):
            raise ValueError(f"expected a regular expression in quotes, or a list of them, {_EXAMPLE}")
        for number, regex in enumerate(regexes, 1):
            _check(regex, number)
        return {"regex": list(regexes), "of": checked_scope(keys.get("of", "record"))}

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        messages = Messages(examples)
        found: dict[int, str] = {}
        for name, texts in _of_messages(messages, settings["of"]):
            for number, message in _matches(texts, settings["regex"]):
                place = name + messages.place(message)
                found.setdefault(int(messages.records[message]), f"Pattern {number} matches {place}.")
        for place, texts in _of_records(examples) if settings["of"] == "record" else ():
            for number, record in _matches(texts, settings["regex"]):
                found.setdefault(record, f"Pattern {number} matches {place}.")
        return found


def _check(regex: str, number: int) -> None:
    try:
        matches_all = matching(pa.array(_UNLIKE_TEXTS), regex).all()
    except (pa.ArrowInvalid, UnicodeError) as error:
        # The rest of RE2's message quotes the pattern.
        reason = str(error).removeprefix("Invalid regular expression: ").partition(":")[0]
        raise ValueError(
            f"pattern {number} is not valid ({reason}): expected RE2's syntax, in which lookarounds and "
            f"backreferences are not supported, {_EXAMPLE}"
        ) from None
    if matches_all:
        raise ValueError(f"pattern {number} matches every text: expected a narrower one, {_EXAMPLE}")


class _Texts(NamedTuple):
    values: pa.Array
    owners: Ints  # the message or record that each value is from

    def where(self, flags: Flags) -> "_Texts":
        return self if flags.all() else _Texts(self.values.filter(flags), self.owners[flags])

    def items(self) -> "_Texts":
        """The items of values that are lists."""
        return _Texts(self.values.flatten(), self.owners[pc.list_parent_indices(self.values).to_numpy()])

    def field(self, name: str) -> "_Texts":
        return _Texts(self.values.field(name), self.owners)

    def read(self, strings_of: Callable[[str], list[str]]) -> "_Texts":
        """The strings that the values hold. Equal values, such as shared tool definitions, are read once."""
        encoded = self.values.dictionary_encode()
        # An escape may spell half of a surrogate pair, which Arrow can't hold.
        strings = [
            [each.encode(errors="replace") for each in strings_of(text)]
            for text in encoded.dictionary.to_pylist()
        ]
        lists = pa.array(strings, pa.list_(pa.large_string())).take(encoded.indices)
        return _Texts(lists, self.owners).items()


def _of_messages(messages: Messages, scope: str) -> Iterator[tuple[str, _Texts]]:
    """Everything that the messages in scope hold, each with the words that go before the message's name."""
    roles = {
        "record": np.ones(len(messages), np.bool_),
        "prompt": messages.is_user,
        "reply": messages.is_reply,
    }
    in_scope = roles[scope] | messages.is_document

    def column(name: str) -> _Texts:
        values = messages.field(name)
        return _Texts(values, np.arange(len(messages))).where(in_scope & flags_of(values.is_valid()))

    has_data = flags_of(pc.or_(messages.field("result").is_valid(), messages.field("tool_calls").is_valid()))
    has_text = ~has_data | (lengths_of(messages.texts) > 0)
    calls = column("tool_calls").items()
    yield "", _Texts(messages.texts, np.arange(len(messages))).where(in_scope & has_text)
    yield "", column("parts").items()  # joining them hides where each starts and ends
    yield "the reasoning of ", column("reasoning")
    yield "the result in ", column("result").read(_stored_strings)
    yield "a tool call in ", calls.field("name")
    yield "a tool call in ", calls.field("arguments").read(_stored_strings)
    yield "a tool call in ", calls.field("id")
    yield "a tool call in ", calls.field("as_written").read(_values)
    yield "a field of ", column("other_keys").read(_values)


def _of_records(examples: pa.RecordBatch) -> Iterator[tuple[str, _Texts]]:
    records = np.arange(len(examples))
    yield "the tool definitions", _Texts(examples["tools"], records).read(_stored_strings)
    yield "the ground truth", _Texts(examples["truth"], records).read(_stored_strings)
    yield "a template variable", _Texts(examples["variables"], records).read(_values)


def _matches(texts: _Texts, regexes: list[str]) -> Iterator[tuple[int, int]]:
    """Yield a pattern's number and an owner, for each match in the texts or in the JSON that they hold."""
    for _ in range(_MOST_LAYERS):
        if not len(texts.values):
            return
        for number, regex in enumerate(regexes, 1):
            for owner in np.unique(texts.owners[matching(texts.values, regex)]).tolist():
                yield number, owner
        texts = texts.where(matching(texts.values, _HOLDS_JSON)).read(_inner_strings)


def _stored_strings(text: str) -> list[str]:
    """JSON as a whole, for a pattern that spans a key and its value, and then each key and value alone."""
    return [_unescaped(text), *_scalars(text)]


def _inner_strings(text: str) -> list[str]:
    return [each for each in _stored_strings(text) if each != text]


def _values(text: str) -> list[str]:
    """The values alone, where the keys are a format's own words, such as `tool_call_id`."""
    return list(strings_in(json.loads(text, parse_int=str, parse_float=str)))


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda escapes: str(json.loads(f'"{escapes[0]}"')), text)


def _scalars(text: str) -> list[str]:
    with suppress(ValueError, RecursionError):  # the text only looked like JSON
        value = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_keys_and_values)
        return list(strings_in(value))
    return []


def _keys_and_values(pairs: list[tuple[str, Any]]) -> list[Any]:
    return [each for pair in pairs for each in pair]
