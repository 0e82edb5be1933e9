"""From lines to batches of examples, and from those to tokens. The stages and the preview share this."""

import json
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from packline.chat.encoder import Encoder, TrainOn
from packline.chat.template import Chat
from packline.errors import Rejected
from packline.packing.samples import Kind, Samples, offsets_of
from packline.sources.chats import Example
from packline.sources.formats.base import Line
from packline.sources.pairs import on_side
from packline.sources.rules import RecordReader
from packline.stages.tables import EXAMPLES
from packline.store.shards import Note


def read_examples(
    lines: Iterable[Line], first: int, reader: RecordReader, note: Callable[[Note], None]
) -> pa.RecordBatch:
    """A batch of `EXAMPLES`. `first` is the number of the first line, and `note` gets the rejects."""
    numbers, ids, split_keys, offsets = [], [], [], [0]
    examples: list[Example] = []
    roles: list[str] = []
    contents: list[str] = []
    with reader.ready():
        for number, line in enumerate(lines, first):
            try:
                found = reader.read(line)
            except Rejected as error:
                message = error.message.encode(errors="backslashreplace").decode()
                note(Note(number, reader.record_id, error.reason, message))
                continue
            examples += found
            for _, messages, _, _ in found:
                numbers.append(number)
                ids.append(reader.record_id)
                split_keys.append(reader.split_key)
                roles += messages.roles
                contents += messages.contents
                offsets.append(len(roles))
    texts = [pa.array(roles, pa.string()), pa.array(contents, pa.string())]
    columns = [
        numbers,
        ids,
        np.array([example.kind for example in examples], np.uint8),
        pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(texts, ["role", "content"])),
        [example.messages.fields and json.dumps(example.messages.fields) for example in examples],
        [example.tools for example in examples],
        [example.messages.switched_off or None for example in examples],
        [example.history or None for example in examples],
        split_keys,
    ]
    return pa.record_batch(columns, schema=EXAMPLES)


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
    encoded = encoder.encode(_inputs(batch, train_on), train_on, fill=fill)
    encodes = np.ones(len(batch), np.bool_)
    encodes[list(encoded.rejected)] = False
    offsets, origins = offsets_of(encoded.lengths), np.zeros(len(encoded.lengths), np.int64)
    samples = Samples(
        encoded.ids, encoded.trained.view(np.uint8), offsets, origins, lines[encodes], kinds[encodes]
    )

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


def _inputs(batch: pa.RecordBatch, train_on: TrainOn) -> list[Chat | str]:
    messages = batch["messages"]
    roles = tuple(messages.values.field("role").to_pylist())
    contents = messages.values.field("content").to_pylist()
    skipped = _mostly_null(batch["switched_off"])
    if train_on != "all" and batch["history"].null_count < len(batch):
        histories = batch["history"].to_pylist()
        skipped = [(off or []) + (history or []) for off, history in zip(skipped, histories, strict=True)]
    rows = zip(
        pairwise(messages.offsets.to_pylist()),
        (batch["kind"].to_numpy() == Kind.TEXT).tolist(),
        _mostly_null(batch["fields"]),
        _mostly_null(batch["tools"]),
        skipped,
        strict=True,
    )
    return [
        contents[start]
        if is_text
        else Chat(
            roles[start:end], contents[start:end], fields and json.loads(fields), tools, tuple(off or ())
        )
        for (start, end), is_text, fields, tools, off in rows
    ]


def _mostly_null(column: pa.Array) -> list[Any]:
    return [None] * len(column) if column.null_count == len(column) else list(column.to_pylist())
