"""Examples as Arrow columns, so that most of them are never made into Python objects one by one."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from packline.model.example import Example, Image, Kind, Message, ToolCall
from packline.model.reasons import Note
from packline.model.values.arrays import Ints, bytes_of, offsets_of, present
from packline.model.values.flags import matching
from packline.model.values.strings import Finder

# Every character that Python's `str.strip` removes, for use with Arrow's functions.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
HAS_TEXT = f"^[{WHITESPACE}]*[^{WHITESPACE}]"

# Free-form data is JSON text, since a struct would give each value the keys of all the others.
_JSON = pa.string()
_CALL = pa.struct([("name", pa.string()), ("arguments", _JSON), ("id", pa.string()), ("as_written", _JSON)])
_IMAGE = pa.struct(
    [
        *[("part", pa.int32()), ("source", pa.string()), ("data", pa.binary()), ("name", pa.string())],
        *((name, pa.int32()) for name in ("size", "width", "height")),
    ]
)


def _store_calls(calls: list[ToolCall]) -> list[tuple[Any, ...]]:
    return [
        (call.name, json.dumps(call.arguments), call.id, call.as_written and json.dumps(call.as_written))
        for call in calls
    ]


def _load_calls(calls: list[dict[str, Any]]) -> list[ToolCall]:
    return [
        ToolCall(name, json.loads(arguments), call_id, as_written and json.loads(as_written))
        for name, arguments, call_id, as_written in map(dict.values, calls)
    ]


class _Field(NamedTuple):
    type: pa.DataType
    store: Callable[[Any], Any] = lambda value: value
    load: Callable[[Any], Any] = lambda value: value


# A `Message`'s fields after its role and content. Each is null where the message has the default.
_DETAILS = {
    "parts": _Field(pa.list_(pa.string())),
    "result": _Field(_JSON, json.dumps, json.loads),
    "reasoning": _Field(pa.string()),
    "reasoning_key": _Field(pa.string()),
    "tool_calls": _Field(pa.list_(_CALL), _store_calls, _load_calls),
    "other_keys": _Field(_JSON, json.dumps, json.loads),
    "switched_off": _Field(pa.bool_()),
    "in_prompt": _Field(pa.bool_()),
    "parts_off": _Field(pa.list_(pa.int32())),
    "images": _Field(
        pa.list_(_IMAGE),
        lambda images: list(map(astuple, images)),
        lambda images: [Image(**each) for each in images],
    ),
}
_MESSAGE = pa.struct(
    [("role", pa.string()), ("content", pa.string()), *((name, each.type) for name, each in _DETAILS.items())]
)
# An `Example`'s fields after its messages.
_OF_RECORD = {
    "tools": _JSON,
    "label": pa.float64(),
    "variables": _JSON,
    "truth": _JSON,
    "id": _JSON,
    "split": pa.string(),
    "split_key": pa.string(),
    "kept": _JSON,
}

# One row for each record. `line` counts from 0 at the start of the shard. `number` identifies the record in
# its shard: it is the line, plus one for each earlier record that a transform added.
EXAMPLES = pa.schema(
    [
        *[("number", pa.int64()), ("line", pa.int64()), ("kind", pa.uint8())],
        ("sides", pa.list_(pa.list_(_MESSAGE))),
        *_OF_RECORD.items(),
    ]
)


def batch_of(examples: Sequence[Example], places: Sequence[tuple[int, int]] = ()) -> pa.RecordBatch:
    """`places` has each example's number and line. By default, both are its position."""
    sides = [example.sides for example in examples]
    chats = [chat for each in sides for chat in each]
    messages = [message for chat in chats for message in chat]
    fields = {name: list(map(attrgetter(name), messages)) for name in ("role", "content")}
    for name, field in _DETAILS.items():
        values, default = list(map(attrgetter(name), messages)), getattr(Message(""), name)
        if values.count(default) < len(values):
            fields[name] = [None if value is default else field.store(value) for value in values]
    return pa.record_batch(
        [
            *(np.array(places, np.int64).T.copy() if places else [np.arange(len(examples))] * 2),
            np.array([example.kind for example in examples], np.uint8),
            _lists(list(map(len, sides)), _lists(list(map(len, chats)), _messages(fields))),
            *(list(map(attrgetter(name), examples)) for name in _OF_RECORD),
        ],
        schema=EXAMPLES,
    )


def examples_of(batch: pa.RecordBatch) -> Iterator[Example]:
    """The inverse of `batch_of`."""
    chats = Chats(batch)
    sides = iter(chats.examples(np.arange(len(chats))))
    for kind, *values in zip(*(batch[name].to_pylist() for name in ("kind", *_OF_RECORD)), strict=True):
        first, second = next(sides), next(sides).messages if kind == Kind.PAIR else None
        yield replace(first, dispreferred=second, **dict(zip(_OF_RECORD, values, strict=True)))


def notes_on(examples: pa.RecordBatch, said: Sequence[tuple[int, str, str]]) -> list[Note]:
    """Make a note of each position in the batch, reason and message."""
    positions = np.array([position for position, _, _ in said], np.int64)
    places = zip(*examples.select(["number", "line", "id"]).take(positions).to_pydict().values(), strict=True)
    return [Note._make((*place, *each[1:])) for place, each in zip(places, said, strict=True)]


def plain_batch(
    lines: Ints, kind: Kind, counts: Ints, roles: pa.Array, contents: pa.Array, **of_record: Any
) -> pa.RecordBatch:
    """Build a batch whose messages have only a role and content. Example n has `counts[n]` messages."""
    chats = _lists(counts, _messages({"role": roles, "content": contents}))
    rest = (of_record.get(name, pa.nulls(len(lines), each)) for name, each in _OF_RECORD.items())
    columns = [
        lines,
        lines,
        np.full(len(lines), kind, np.uint8),
        _lists(np.ones(len(lines), np.int64), chats),
        *rest,
    ]
    return pa.record_batch(columns, schema=EXAMPLES)


def _messages(fields: dict[str, Any]) -> pa.StructArray:
    count = len(fields["role"])
    columns = [
        pa.array(fields[each.name], each.type) if each.name in fields else pa.nulls(count, each.type)
        for each in _MESSAGE
    ]
    return pa.StructArray.from_arrays(columns, fields=list(_MESSAGE))


def _lists(counts: Ints | list[int], values: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets_of(np.asarray(counts, np.int64)).astype(np.int32), values)


class Chats:
    """A view of a batch of `EXAMPLES` as chats. A pair is two chats, and any other example is one."""

    def __init__(self, examples: pa.RecordBatch) -> None:
        chats = examples["sides"].flatten()
        self._messages = chats.flatten()
        # Each chat's row in the batch.
        self.records: Ints = pc.list_parent_indices(examples["sides"]).to_numpy()
        self.offsets = offsets_of(pc.list_value_length(chats).to_numpy())  # where each chat's messages start
        self.roles: pa.Array = self._messages.field("role")
        self.contents: pa.Array = self._messages.field("content").fill_null("")
        self.is_text: NDArray[np.bool_] = np.isin(examples["kind"], [Kind.TEXT, Kind.SEGMENTS])[self.records]
        self.is_prompt: NDArray[np.bool_] = (examples["kind"].to_numpy() == Kind.PROMPT)[self.records]
        self.tools: dict[int, str] = present(examples["tools"].take(self.records))  # keyed by chat number
        self.variables: dict[int, str] = present(examples["variables"].take(self.records))

    def __len__(self) -> int:
        return len(self.records)

    def has(self, field: str) -> NDArray[np.bool_]:
        """For each message, whether this field of `Message` is set."""
        is_set: NDArray[np.bool_] = self._messages.field(field).is_valid().to_numpy(zero_copy_only=False)
        return is_set

    def with_any(self, messages: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each chat, whether any of its messages is flagged."""
        return np.diff(np.flatnonzero(messages).searchsorted(self.offsets)) > 0

    def containing(self, finder: Finder) -> NDArray[np.bool_]:
        """For each chat, whether a content has any of the finder's strings."""
        return np.diff(finder.positions_in(self.contents).searchsorted(self.offsets)) > 0

    def images(self) -> tuple[Ints, pa.StructArray]:
        """All the images, each with its record's row in the batch."""
        listed = self._messages.field("images")
        chats = self.offsets.searchsorted(pc.list_parent_indices(listed).to_numpy(), side="right") - 1
        return self.records[chats], listed.flatten()

    def are_unprompted(self) -> NDArray[np.bool_]:
        """For each record, whether it is a chat or a pair whose user has only blank messages."""
        is_user = pc.equal(self.roles, "user").to_numpy(zero_copy_only=False)
        data, offsets = bytes_of(self.contents)
        # Most texts start with a printable ASCII character, and so need no search.
        firsts = np.append(data, np.uint8(0))[np.where(np.diff(offsets), offsets[:-1], len(data))]
        has_text = firsts.view(np.int8) > ord(" ")
        has_text[~has_text] = matching(self.contents.filter(~has_text), HAS_TEXT)
        is_blank = self.with_any(is_user) & ~self.with_any(is_user & (has_text | self.has("parts")))
        is_first_side: NDArray[np.bool_] = np.diff(self.records, prepend=-1) != 0
        return is_blank[is_first_side]

    def details(self) -> Iterator[tuple[str, dict[int, Any]]]:
        """Yield each optional field's name and its stored values by message. `content` lists only nulls."""
        yield "content", dict.fromkeys(np.flatnonzero(~self.has("content")).tolist())
        yield from ((name, present(self._messages.field(name))) for name in _DETAILS)

    @cached_property
    def has_details(self) -> NDArray[np.bool_]:
        """For each chat, whether the template gets more than roles and strings, such as tool calls."""
        fields = ("parts", "result", "reasoning", "tool_calls", "other_keys")
        found = self.with_any(np.any([~self.has("content"), *map(self.has, fields)], axis=0))
        found[list(self.tools)] = True
        return found

    def examples(self, positions: Sequence[int] | Ints) -> list[Example]:
        """The chats at these ascending positions, each as an example with one side."""
        counts, chosen = np.diff(self.offsets), np.zeros(len(self), np.bool_)
        chosen[positions] = True
        stored = self._messages if chosen.all() else self._messages.filter(np.repeat(chosen, counts))
        columns = [stored.field(name).to_pylist() for name in ("role", "content")]
        for name, field in _DETAILS.items():
            columns.append(column := [getattr(Message(""), name)] * len(stored))
            for index, value in present(stored.field(name)).items():
                column[index] = field.load(value)
        messages, ends = list(map(Message, *columns)), pairwise(offsets_of(counts[chosen]).tolist())
        return [
            Example(
                messages[start:end],
                tools=self.tools.get(position),
                variables=self.variables.get(position),
                is_prompt=bool(self.is_prompt[position]),
            )
            for position, (start, end) in zip(np.flatnonzero(chosen).tolist(), ends, strict=True)
        ]
