"""What a version holds beside its records and origins: a card, the vocabulary, and its format's listings."""

import hashlib

import numpy as np
import pyarrow as pa

from packline.chat.vocabulary import Vocabulary
from packline.places import Place
from packline.records.formats.base import Listed
from packline.report.card import render_card
from packline.stages.frozen_tokenizer import load_encoder
from packline.stages.read_back import intact
from packline.stages.run import Run
from packline.store.shards import arrow_writer
from packline.store.version import StoredFile, Version

VOCABULARY = "tokens.vocabulary"


def other_files(run: Run, version: Version) -> dict[str, bytes]:
    layout = version.layout
    vocabulary = Vocabulary.of(load_encoder(run.store, run.job.tokenizer.key))
    files = {
        "README.md": render_card(version).encode(),
        VOCABULARY: _to_arrow(vocabulary),
    }
    for name, split in version.splits.items():
        listed = [
            Listed(each.file.name, each.file.size, each.tally.rows, each.tally.tokens) for each in split.files
        ]
        files |= layout.file_format.listings(name, listed, layout.file_spec)
    return files


def stored(name: str, data: bytes) -> StoredFile:
    return StoredFile(name, len(data), hashlib.sha256(data).hexdigest())


def _to_arrow(vocabulary: Vocabulary) -> bytes:
    controls = np.isin(np.arange(len(vocabulary.tokens)), list(vocabulary.controls))
    batch = pa.record_batch({"bytes": pa.array(vocabulary.tokens, pa.binary()), "control": controls})
    sink = pa.BufferOutputStream()
    with arrow_writer(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def read_vocabulary(folder: Place, version: Version) -> Vocabulary:
    with intact(folder, *(each for each in version.other_files if each.name == VOCABULARY)) as path:
        table = pa.ipc.open_file(path.read_bytes()).read_all()
    return Vocabulary(table["bytes"].to_pylist(), set(np.flatnonzero(table["control"].to_numpy()).tolist()))
