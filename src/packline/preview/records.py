"""The first records of a recipe's sources, as `packline inspect` shows them."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from packline.errors import PacklineError, Problem
from packline.model.reasons import SOURCE_FILTERS, Note
from packline.model.samples import Samples
from packline.packing.overflow import Shortfall
from packline.preview.sampler import Sampler
from packline.runs.ledger import CHECK_THE_PATHS

_MOST_FILTERED = 1000  # how many filtered records to skip in search of an unfiltered one


class Previewed(NamedTuple):
    place: str  # the record's file and line
    samples: Samples  # cut to their kept length. A record that is left out has none, and a pair has two
    notes: list[tuple[str, str]]  # reasons and messages

    @property
    def is_filtered(self) -> bool:
        return any(reason in SOURCE_FILTERS for reason, _ in self.notes)


def first_records(sampler: Sampler, count: int) -> list[Previewed]:
    """Each source's first records, rejects included. Filtered records appear only if it has no others."""
    found, most = [], count + _MOST_FILTERED
    for source in range(len(sampler.recipe.sources)):
        records = islice(_records_of(sampler, source, most), most)
        wanted: list[Previewed] = []
        filtered: list[Previewed] = []
        while len(wanted) < count and (record := next(records, None)):
            (filtered if record.is_filtered else wanted).append(record)
        found += wanted or filtered[:count]
    if not found:
        raise PacklineError(Problem(f"{sampler.sources.inputs[0].path} holds no record.", CHECK_THE_PATHS))
    return found


def first_kept(sampler: Sampler) -> Previewed:
    records = islice(_records_of(sampler, 0, _MOST_FILTERED), _MOST_FILTERED)
    return next((record for record in records if len(record.samples)), None) or first_records(sampler, 1)[0]


def _records_of(sampler: Sampler, source: int, most_rows: int) -> Iterator[Previewed]:
    for trial in sampler.from_the_start(source, most_rows):
        file, examples, kept = trial.file, trial.examples, trial.kept
        line = trial.rejects[0].line if trial.rejects else examples["line"][0].as_py()
        place = f"{file.path}, line {line}" if trial.has_lines else f"{file.path}, a row"
        by_column = (
            len(examples) and not sampler.recipe.sources[source].split and examples["split"][0].as_py()
        )
        split = by_column or (file.is_held_out and file.split)
        notes: list[Note | Shortfall] = [
            *(reject.note for reject in trial.rejects),
            *trial.notes,
            *trial.shortfalls,
        ]
        yield Previewed(
            f"{place} ({split} split)" if split else place,
            trial.samples.take(np.flatnonzero(kept), kept[kept > 0]),
            [(note.reason, note.message) for note in notes],
        )
