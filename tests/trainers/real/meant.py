"""The samples that an output is meant to hold, taken from a `generic` run of the same records."""

from typing import NamedTuple

import pyarrow.parquet as pq

from tests.support import run

NO_LOSS = -100


class Sample(NamedTuple):
    ids: list[int]
    labels: list[int]  # unshifted: the id where a token is trained, and else NO_LOSS


def meant_samples(folder, records, **settings):
    """Return each split's samples. A pair is its chosen side and then its rejected side.

    Give the settings of the output under test, and a folder of their own. The trainer, the task and the
    packing are ignored, so labelled records must come without their labels.
    """
    settings = {key: value for key, value in settings.items() if key not in ("task", "output", "pack")}
    result = run(folder, records, pack={"length": 1024, "strategy": "none"}, **settings)
    return {name: list(_samples_in(split["files"])) for name, split in result.splits.items()}


def _samples_in(files):
    for row in (row for file in files for row in pq.read_table(file).to_pylist()):
        for segment in range(1, max(row["segment_ids"]) + 1):
            start = row["segment_ids"].index(segment)
            here = slice(start, start + row["segment_ids"].count(segment))
            yield Sample(row["input_ids"][here], row["labels"][here])
