"""Turn a chunk of a file into a batch of examples. Both export and the preview use this module."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.errors import Rejected
from packline.model.conventions.keys import Record
from packline.model.example import Example
from packline.model.example_batch import EXAMPLES, batch_of
from packline.model.reasons import Note
from packline.model.values.arrays import joined
from packline.sources import fast_path
from packline.sources.files.chunks import Chunk, TableChunk
from packline.sources.hints import SAMPLE_SIZE, may_have_hint, remedy_for
from packline.sources.rules import Outcome, RecordReader

_MOST_GROUPS = 8  # of a chunk's rejects that get a hint, since each takes many trials


class Reject(NamedTuple):
    """A record that is rejected or filtered."""

    number: int
    line: int
    id: str | None
    error: Rejected

    @property
    def note(self) -> Note:
        return Note(self.number, self.line, self.id, self.error.reason, self.error.message)


class ReadChunk(NamedTuple):
    """A batch of `EXAMPLES` and the records that are left out, both in the order of their numbers."""

    examples: pa.RecordBatch
    rejects: list[Reject]


def read_chunk(chunk: Chunk, first_line: int, reader: RecordReader) -> ReadChunk:
    plain = fast_path.read_plain(chunk, first_line, reader)
    rejects = [Reject(line, line, record_id, error) for line, record_id, error in plain.filtered]
    examples, places = [], []
    kept: dict[int, Record] = {}  # the first few records that are kept, by number
    groups: dict[object, dict[int, Record]] = defaultdict(dict)  # alike rejects, by position in `rejects`
    with reader.ready():
        for position, given in chunk.records(skip=plain.is_done):
            line = first_line + position
            outcomes = [Outcome(None, given)] if isinstance(given, Rejected) else reader.read(given)
            for number, (record_id, result, record) in enumerate(outcomes, line + reader.added):
                if isinstance(result, Example):
                    examples.append(result)
                    places.append((number, line))
                    if record is not None and len(kept) < SAMPLE_SIZE:
                        kept[number] = record
                    continue
                if record is not None and may_have_hint(result):
                    groups[result.reason, result.problem.field, tuple(record)][len(rejects)] = record
                rejects.append(Reject(number, line, record_id, result))
            reader.added += len(outcomes) - 1
    if groups:
        kept |= _first_plain_records(chunk, first_line, plain, reader)
        _add_hints(rejects, list(groups.values()), [kept[n] for n in sorted(kept)[:SAMPLE_SIZE]], reader)
    rejects.sort(key=lambda reject: reject.number)

    batch = batch_of(examples, places) if examples or plain.examples is None else plain.examples
    if examples and plain.examples is not None:
        batch = joined([plain.examples, batch], EXAMPLES)
        batch = batch.take(np.argsort(batch["number"].to_numpy()))
    if len(batch) and isinstance(chunk, TableChunk):
        reader.note_unused(set(chunk.names) - set(chunk.rows.schema.names))
    return ReadChunk(batch, rejects)


def _first_plain_records(
    chunk: Chunk, first_line: int, plain: fast_path.Plain, reader: RecordReader
) -> dict[int, Record]:
    skip = np.ones(len(chunk), np.bool_)
    if plain.examples is not None:
        skip[plain.examples["line"].to_numpy()[:SAMPLE_SIZE] - first_line] = False
    found = ((first_line + position, record) for position, record in chunk.records(skip))
    return {line: reader.rules.partition | record for line, record in found if isinstance(record, dict)}


def _add_hints(
    rejects: list[Reject], groups: list[dict[int, Record]], kept: list[Record], reader: RecordReader
) -> None:
    for group in groups[:_MOST_GROUPS]:
        sample = list(group.values())[:SAMPLE_SIZE]
        remedy = remedy_for(rejects[min(group)].error, sample, kept, reader.rules)
        for position in group:
            reason, problem = rejects[position].error.reason, rejects[position].error.problem
            rejects[position] = rejects[position]._replace(
                error=Rejected(reason, problem.text, remedy, problem.field)
            )
