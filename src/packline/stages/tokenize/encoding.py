"""From lines to batches of examples, and from those to tokens. The stages and the preview share this."""

import json
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from packline.chat.batch import Batch, TrainOn
from packline.chat.encoder import Encoder
from packline.errors import Rejected
from packline.model.arrays import offsets_of, present
from packline.model.samples import Kind, Samples
from packline.sources.fast_path import read_plain
from packline.sources.files.base import Line
from packline.sources.rules import RecordReader
from packline.sources.schemas.chats import Example
from packline.sources.schemas.messages import ROLES
from packline.sources.schemas.pairs import on_side
from packline.stages.tables import EXAMPLES
from packline.stages.tokenize.content_hashes import content_hashes
from packline.store.shards import Note


def read_examples(
    lines: Sequence[Line], first: int, reader: RecordReader, note: Callable[[Note], None]
) -> pa.RecordBatch:
    """A batch of `EXAMPLES`. `first` is the number of the first line, and `note` gets the rejects."""
    columns, start = _Columns(), 0
    kind, plain = read_plain(lines, reader.rules)
    with reader.ready():
        for index in [index for index, record in enumerate(plain) if record is None]:
            if start < index:
                columns.add_plain(first + start, kind, plain[start:index])
            start = index + 1
            try:
                for example in reader.read(lines[index]):
                    columns.add(first + index, reader, example)
            except Rejected as error:
                message = error.message.encode(errors="backslashreplace").decode()
                note(Note(first + index, reader.record_id, error.reason, message))
    columns.add_plain(first + start, kind, plain[start:])
    return columns.batch()


class _Columns:
    """A batch of `EXAMPLES` in the making."""

    def __init__(self) -> None:
        self._lines: list[int] = []
        self._ids: list[str | None] = []
        self._kinds = bytearray()
        self._counts: list[int] = []  # of each example's messages
        self._roles: list[str] = []
        self._contents: list[str] = []
        self._rest: dict[int, tuple[Any, ...]] = {}  # the later columns by row, unless all are null

    def add(self, line: int, reader: RecordReader, example: Example) -> None:
        kind, (roles, contents, fields, switched_off), tools, history = example
        rest: tuple[Any, ...] = (fields and json.dumps(fields), tools, switched_off or None, history or None)
        rest += (reader.split_key, reader.split)
        if any(rest):
            self._rest[len(self._lines)] = rest
        self._lines.append(line)
        self._ids.append(reader.record_id)
        self._kinds.append(kind)
        self._counts.append(len(roles))
        self._roles += roles
        self._contents += contents

    def add_plain(self, first_line: int, kind: Kind, records: list[Any]) -> None:
        self._lines += range(first_line, first_line + len(records))
        self._ids += [None if each.id is None else msgspec.json.encode(each.id).decode() for each in records]
        self._kinds += bytes([kind]) * len(records)
        bodies = [each.body for each in records]
        if kind == Kind.TEXT:
            self._counts += [1] * len(records)
            self._roles += [""] * len(records)
            self._contents += bodies
        else:
            messages = list(chain.from_iterable(bodies))
            self._counts += map(len, bodies)
            self._roles += [ROLES[each.role] for each in messages]
            self._contents += [each.content for each in messages]

    def batch(self) -> pa.RecordBatch:
        texts = [pa.array(self._roles, pa.string()), pa.array(self._contents, pa.string())]
        offsets = offsets_of(np.array(self._counts, np.int64)).astype(np.int32)
        messages = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(texts, ["role", "content"]))
        columns = [self._lines, self._ids, np.frombuffer(self._kinds, np.uint8), messages]
        rest: list[list[Any]] = [[None] * len(self._lines) for _ in EXAMPLES.names[len(columns) :]]
        for row, values in self._rest.items():
            for column, value in zip(rest, values, strict=True):
                column[row] = value
        return pa.record_batch([*columns, *rest], schema=EXAMPLES)


class Tokenized(NamedTuple):
    samples: Samples
    record_ids: list[str | None]  # for each sample
    notes: list[Note]  # in the order of their lines


def tokenize_examples(encoder: Encoder, batch: pa.RecordBatch, train_on: TrainOn, *, fill: bool) -> Tokenized:
    """A batch holds pairs only, or none."""
    kinds, lines, record_ids = batch["kind"].to_numpy(), batch["line"].to_numpy(), batch["id"].to_pylist()
    paired = Kind.CHOSEN in kinds
    # In a pair, nothing is trained but replies that differ.
    train_on = "assistant" if paired and train_on == "all" else train_on
    encoded = encoder.encode(_to_encode(batch, train_on), train_on, fill=fill)
    encodes = np.ones(len(batch), np.bool_)
    encodes[list(encoded.rejected)] = False
    offsets, origins = offsets_of(encoded.lengths), np.zeros(len(encoded.lengths), np.int64)
    of_records = lines[encodes], kinds[encodes], content_hashes(batch, paired)[encodes]
    samples = Samples(encoded.ids, encoded.trained.view(np.uint8), offsets, origins, *of_records)

    # By line, so that a pair is one record.
    rejects: dict[int, Note] = {}
    for index, error in sorted(encoded.rejected.items()):
        line = int(lines[index])
        rejects.setdefault(line, Note(line, record_ids[index], *on_side(kinds[index], error).args))
    warnings = {
        (int(lines[index]), reason): Note(int(lines[index]), record_ids[index], reason, message)
        for index, found in encoded.warnings.items()
        for reason, message in found.items()
        if lines[index] not in rejects
    }
    stays = ~np.isin(lines, list(rejects))
    if paired and rejects:
        samples = samples.take(np.flatnonzero(stays[encodes]))
    kept_ids = [record_ids[index] for index in np.flatnonzero(stays)] if rejects else record_ids
    return Tokenized(
        samples, kept_ids, sorted([*rejects.values(), *warnings.values()], key=lambda note: note.line)
    )


def _to_encode(batch: pa.RecordBatch, train_on: TrainOn) -> Batch:
    messages, switched_off = batch["messages"], present(batch["switched_off"])
    if train_on != "all":
        switched_off |= {
            n: switched_off.get(n, []) + history for n, history in present(batch["history"]).items()
        }
    return Batch(
        messages.offsets.to_numpy().astype(np.int64),
        messages.values.field("role"),
        messages.values.field("content"),
        {n: json.loads(fields) for n, fields in present(batch["fields"]).items()},
        present(batch["tools"]),
        {n: tuple(replies) for n, replies in switched_off.items()},
    )
