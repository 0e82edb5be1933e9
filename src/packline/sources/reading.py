"""Turn a chunk of a file into a batch of examples. Both export and the preview use this module."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.errors import Rejected
from packline.model.arrays import joined
from packline.model.example_batch import EXAMPLES, batch_of
from packline.model.reasons import Note
from packline.sources import fast_path
from packline.sources.files.chunks import Chunk
from packline.sources.rules import RecordReader


class Reject(NamedTuple):
    """A record that is rejected or filtered."""

    line: int
    id: str | None
    error: Rejected

    @property
    def note(self) -> Note:
        return Note(self.line, self.id, self.error.reason, self.error.message)


def read_chunk(chunk: Chunk, first_line: int, reader: RecordReader) -> tuple[pa.RecordBatch, list[Reject]]:
    """A batch of `EXAMPLES` and the records that are left out, both in the order of their lines."""
    plain = fast_path.read_plain(chunk, first_line, reader)
    rejects = [Reject(*each) for each in plain.filtered]
    examples, lines = [], []
    with reader.ready():
        for line, record in chunk.records(skip=plain.is_done):
            if isinstance(record, Rejected):
                rejects.append(Reject(first_line + line, None, record))
                continue
            try:
                examples.append(reader.read(record))
                lines.append(first_line + line)
            except Rejected as error:
                rejects.append(Reject(first_line + line, reader.record_id, error.with_traceback(None)))
    rejects.sort(key=lambda reject: reject.line)
    if plain.examples is None:
        return batch_of(examples, lines), rejects
    if not examples:
        return plain.examples, rejects
    both = joined([plain.examples, batch_of(examples, lines)], EXAMPLES)
    return both.take(np.argsort(both["line"].to_numpy())), rejects
