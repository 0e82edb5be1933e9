"""The first records of a recipe's sources, as `packline inspect` shows them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.errors import PacklineError, Problem
from packline.model.example_batch import Chats
from packline.model.sample_images import SampleImages, without_cut_images
from packline.model.samples import Samples
from packline.output.images import label
from packline.preview.sampler import Sampler
from packline.runs.accounts.ledger import CHECK_THE_PATHS
from packline.runs.packing import trainer_for
from packline.stages.pack.records import record_maker

_MOST_FILTERED = 1000  # how many filtered records to skip in search of an unfiltered one


class Previewed(NamedTuple):
    place: str  # the record's file and line
    samples: Samples  # cut to their kept length. A record that is left out has none
    notes: list[tuple[str, str]]  # reasons and messages
    is_filtered: bool = False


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
        file, examples = trial.file, trial.examples
        # A trial has one line, but a transform may make several records of it.
        found = zip(*examples.select(["number", "line", "split"]).to_pydict().values(), strict=True)
        records = [*found, *((reject.number, reject.line, None) for reject in trial.rejects)]
        notes: dict[int, list[tuple[str, str]]] = {number: [] for number, _, _ in records}
        for note in [*(reject.note for reject in trial.rejects), *trial.notes]:
            notes[note.number].append((note.reason, note.message))
        numbers = trial.samples["number"]
        for sample, reason, message in trial.shortfalls:
            notes[numbers[sample]].append((reason, message))
        for number, line, by_column in sorted(records):
            place = f"{file.path}, line {line}" if trial.has_lines else f"{file.path}, a row"
            by_column = not sampler.recipe.sources[source].split and by_column
            split = by_column or (file.is_held_out and file.split)
            own = np.flatnonzero((numbers == number) & (trial.kept > 0))
            if maker := record_maker(sampler.recipe, trainer_for(sampler.recipe, ())):
                samples = replace(trial.samples, per_token={}).take(own, trial.kept[own])
                name = sampler.recipe.sources[source].name or f"sources[{source}]"
                samples = maker.attach(samples.with_columns(source=pa.repeat(name, len(own))), [examples])
            else:
                samples = _labelled(without_cut_images(trial.samples.take(own, trial.kept[own])), examples)
            is_filtered = any(sampler.is_filter(reason) for reason, _ in notes[number])
            yield Previewed(
                f"{place} ({split} split)" if split else place, samples, notes[number], is_filtered
            )


def _labelled(samples: Samples, examples: pa.RecordBatch) -> Samples:
    """The samples with a path and a size in place of each image's name."""
    labels = {
        each["name"]: label(each["source"] or "in the record", each["width"], each["height"])
        for each in Chats(examples).images()[1].to_pylist()
    }
    images = SampleImages.of(samples)
    return images._replace(keys=pa.array(map(labels.get, images.keys.to_pylist()), pa.string())).onto(samples)
