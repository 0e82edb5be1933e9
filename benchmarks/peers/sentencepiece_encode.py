"""The sentencepiece library's encoding of chats that are already rendered. Prints seconds and files.

    python benchmarks/peers/sentencepiece_encode.py MODEL TEMPLATE SCRATCH_FOLDER WORKERS FILE...

Only one call of `encode` is on the clock. Reading, rendering, and adding the control tokens are not.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import jinja2
import numpy as np
import pyarrow as pa
import sentencepiece

# The library never finds a control token in text. Lone surrogates stand for them, as no valid text has one.
START, END = "\ud800", "\ud801"
CONTROL = re.compile(f"([{START}{END}])")


def refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateRuntimeError(reason)


def rendered(template_file: str, files: tuple[str, ...]) -> Iterator[list[str]]:
    """Each chat that the template takes, cut into control tokens and the texts between them."""
    template = jinja2.Template(Path(template_file).read_text(), trim_blocks=True, lstrip_blocks=True)
    template.globals |= {"bos_token": START, "eos_token": END, "raise_exception": refuse}
    for name in files:
        for record in map(json.loads, Path(name).read_bytes().splitlines()):
            with suppress(jinja2.TemplateRuntimeError):
                text = template.render(messages=record.get("messages") or record["conversations"])
                # The library puts a space before each text, which is the one that the template writes.
                yield [part.removeprefix(" ") for part in CONTROL.split(text) if part]


def main(model: str, template_file: str, scratch: str, workers: str, *files: str) -> None:
    library = sentencepiece.SentencePieceProcessor(model_file=model)
    controls = {START: np.int32([library.bos_id()]), END: np.int32([library.eos_id()])}
    chats = list(rendered(template_file, files))
    texts = [part.encode() for chat in chats for part in chat if part not in controls]

    started = time.perf_counter()
    encoded = library.encode(texts, out_type="numpy", num_threads=int(workers))
    seconds = time.perf_counter() - started

    ids = iter(encoded)
    rows = [
        np.concatenate([controls[part] if part in controls else next(ids) for part in chat]) for chat in chats
    ]
    table, written = pa.table({"input_ids": rows}), f"{scratch}/ids.arrow"
    with pa.ipc.new_stream(written, table.schema) as writer:
        writer.write_table(table, max_chunksize=10_000)
    print(json.dumps({"seconds": seconds, "rows": len(rows), "files": [written]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
