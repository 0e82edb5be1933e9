"""The vocabulary that a version stores, so that its rows can be shown as text without the tokenizer."""

import numpy as np
import pyarrow as pa

from packline.chat.vocabulary import Vocabulary
from packline.output.read_back import intact
from packline.output.version import Version
from packline.storage.base import Place
from packline.store.shards import arrow_writer

VOCABULARY = "tokens.vocabulary"


def vocabulary_bytes(vocabulary: Vocabulary) -> bytes:
    controls = np.isin(np.arange(len(vocabulary.tokens)), list(vocabulary.controls))
    batch = pa.record_batch({"bytes": pa.array(vocabulary.tokens, pa.binary()), "control": controls})
    sink = pa.BufferOutputStream()
    with arrow_writer(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def read_vocabulary(folder: Place, version: Version) -> Vocabulary:
    if not version.layout.profile.tokenized:
        return Vocabulary.of(None)
    with intact(folder, *(each for each in version.other_files if each.name == VOCABULARY)) as path:
        table = pa.ipc.open_file(path.read_bytes()).read_all()
    return Vocabulary(table["bytes"].to_pylist(), set(np.flatnonzero(table["control"].to_numpy()).tolist()))
