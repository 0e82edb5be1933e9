"""Copy each export shard, with stand-ins for personal data and secrets. Later steps read the copy."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.curation import redaction
from packline.engines.base import Engine
from packline.extras import require_same
from packline.model.example_batch import EXAMPLES, notes_on
from packline.model.reasons import REDACTED, Note
from packline.runs.run import Run, find_or_build
from packline.sources.files.arrow_values import digest_of_rows
from packline.storage.documents import digest
from packline.store.shards import Shard, Store

LOGIC = 1


class _Task(NamedTuple):
    store: Store
    key: str
    examples: Shard
    kinds: list[str]
    libraries: str


def redact_shards(run: Run, engine: Engine, exported: list[Shard]) -> tuple[list[Shard], int]:
    if not (kinds := run.recipe.curate.redact):
        return [], 0
    libraries = redaction.libraries(kinds)
    settings = run.depends_on(kinds, "curate.redact"), libraries
    keys = [digest("redact", LOGIC, shard.identity, settings) for shard in exported]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, keys[n], exported[n], kinds, libraries) for n in missing]
        return engine.map("curate (redaction)", _redact_shard, tasks)

    return find_or_build(run, "redact", keys, build, stage="curate")


def redacted(examples: pa.RecordBatch, kinds: list[str]) -> tuple[pa.RecordBatch, list[Note]]:
    """The examples with their stand-ins, and a note for each kind of value in each record."""
    examples, counts = redaction.redact_examples(examples, kinds)
    said = [
        (row, REDACTED + kind, f"Different values replaced: {count:,}.")
        for row in sorted(counts)
        for kind, count in sorted(counts[row].items())
    ]
    notes = notes_on(examples, said)
    # A split key may be an address. Curate reads the keys from the export shard.
    position = EXAMPLES.get_field_index("split_key")
    return examples.set_column(
        position, EXAMPLES.field(position), pa.nulls(len(examples), pa.string())
    ), notes


def _redact_shard(task: _Task) -> Shard:
    require_same(task.libraries, redaction.libraries(task.kinds))
    outcome = ""
    with task.store.writer("redact", task.key, EXAMPLES, compact=True) as writer:
        for batch in task.store.batches(task.examples):
            examples, notes = redacted(batch, task.kinds)
            writer.write(examples)
            for note in notes:
                writer.note(note)
            if notes:
                changed = np.isin(examples["number"], [note.number for note in notes])
                outcome = digest(outcome, digest_of_rows(examples.filter(changed)))
        # Later keys cover only what was replaced, so a library's new release seldom tokenizes anything.
        return writer.commit(
            task.examples.records,
            stands_for=task.examples.identity,
            outcome=outcome,
            lines=task.examples.lines,
            lines_digest=task.examples.lines_digest,
            files=task.examples.files,
        )
