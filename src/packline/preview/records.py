"""Some of a recipe's records, taken through the stages' own functions, with no store and no engine."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.chat.vocabulary import Vocabulary
from packline.errors import PacklineError, RecipeError
from packline.model.reasons import FILTERS
from packline.model.samples import Kind, Samples
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.runs.cluster import spark_engine
from packline.runs.manifests import InputFile
from packline.runs.setup.inputs import find_sources
from packline.runs.setup.tokenizer_check import checked_encoder
from packline.runs.setup.tokenizer_choice import choose
from packline.sources.files.base import Line
from packline.sources.files.detect import detect
from packline.sources.listing import state_of
from packline.sources.rules import RecordReader
from packline.stages.export.preflight import what_is_lost
from packline.stages.export.queries import some_rows
from packline.stages.pack.limit import apply_limit, limit_for
from packline.stages.tokenize.encoding import read_examples, tokenize_examples
from packline.storage import place_of
from packline.store.shards import Note

_MOST_FILTERED = 1000  # in a row, before one is shown


class Previewed(NamedTuple):
    place: str  # its file and line
    samples: Samples  # as far as they are kept: none if it is left out, and two for a pair
    notes: list[tuple[str, str]]  # reasons and messages

    @property
    def is_filtered(self) -> bool:
        return any(reason in FILTERS for reason, _ in self.notes)


class Preview:
    def __init__(self, recipe: Recipe, interval: Interval | None) -> None:
        self._recipe = recipe
        self._sources = find_sources(recipe, interval or Interval.today())
        choice = choose(recipe)
        self._encoder, facts = checked_encoder(choice)
        self.vocabulary = Vocabulary.of(self._encoder)
        facts.warn()
        self._lacks = choice.lacks(facts)

    def records(self, count: int) -> list[Previewed]:
        """The first of each source, rejected ones included, and filtered ones if there is little else."""
        found, most = [], count + _MOST_FILTERED
        for source in range(len(self._recipe.sources)):
            records = islice(self._records_of(source, most), most)
            wanted: list[Previewed] = []
            filtered: list[Previewed] = []
            while len(wanted) < count and (record := next(records, None)):
                (filtered if record.is_filtered else wanted).append(record)
            found += wanted or filtered[:count]
        if not found:
            raise PacklineError(
                f"{self._sources.inputs[0].path} holds no record. Check the paths under `sources`."
            )
        return found

    def first_kept(self) -> Previewed:
        records = self._records_of(0, _MOST_FILTERED)
        return next((record for record in records if len(record.samples)), None) or self.records(1)[0]

    def _records_of(self, source: int, most: int) -> Iterator[Previewed]:
        """`most` only bounds a query's rows, since files are read as far as they are needed."""
        files = [file for file in self._sources.inputs if file.source == source]
        for file in sorted(files, key=lambda file: file.is_held_out):  # what is trained comes first
            reader = RecordReader(file.rules(self._sources.rules[source]))
            for place, line in self._lines_of(file, most):
                notes: list[Note] = []
                if line and (len(batch := read_examples([line], 0, reader, notes.append)) or notes):
                    named = (
                        len(batch) and not self._recipe.sources[source].split and batch["split"][0].as_py()
                    )
                    split = named or (file.is_held_out and file.split)
                    yield self._record(f"{place} ({split} split)" if split else place, batch, notes)

    def _lines_of(self, file: InputFile, most: int) -> Iterator[tuple[str, Line]]:
        if query := self._sources.queries.get(file.source):
            with closing(spark_engine(self._recipe)) as spark:
                rows = some_rows(spark, query, most)
            yield from ((f"{query.name}, a row", row) for row in rows)
        else:
            place = place_of(file.path)
            state_of(place)  # refuses what is not a plain file
            lines = detect(place, self._recipe.sources[file.source].file_options).lines()
            yield from ((f"{place}, line {number}", line) for number, line in enumerate(lines, 1))

    def _record(self, place: str, batch: pa.RecordBatch, notes: list[Note]) -> Previewed:
        kinds = list(map(Kind, batch["kind"].to_pylist()))
        if kinds and (problem := self._lacks.get(kinds[0]) or what_is_lost(self._recipe, kinds[0])):
            raise RecipeError(f"{place}: {problem}")
        samples, _, later = tokenize_examples(self._encoder, batch, self._recipe.chat.train_on, fill=False)
        kept, problems = apply_limit(samples, limit_for(self._recipe, kinds))
        said = [(note.reason, note.message) for note in notes + later] + [each[1:] for each in problems]
        return Previewed(place, samples.take(np.flatnonzero(kept), kept[kept > 0]), said)
