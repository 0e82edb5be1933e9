"""Search every file under a folder for a text, however the file holds it: compressed, or as token ids."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sentencepiece

from packline.store.compression import FRAMES, from_frames
from tests.support import EXAMPLE_MODEL


def files_with(text, *folders):
    """The files that hold this text. It must be tokenized alike wherever it stands, as a lone word is."""
    ids = sentencepiece.SentencePieceProcessor(str(EXAMPLE_MODEL)).encode(f"a {text}")[1:]
    forms = [text.encode(), *(np.array(ids, kind).tobytes() for kind in (np.uint16, np.int32, np.int64))]
    files = sorted(path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if any(form in data for data in _contents(path) for form in forms)]


def _contents(path):
    yield (data := path.read_bytes())
    if data.startswith(b"\x1f\x8b"):
        yield gzip.decompress(data)
    batches = []
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        batches = pq.read_table(path).to_batches()
    elif data.startswith(b"ARROW1") and data.endswith(b"ARROW1"):
        batches = pa.ipc.open_file(data).read_all().to_batches()
    for stored in batches:
        for batch in from_frames(stored) if stored.schema.equals(FRAMES) else [stored]:
            yield from (bytes(buffer) for column in batch.columns for buffer in column.buffers() if buffer)
            yield json.dumps(batch.to_pydict(), default=str).encode()
