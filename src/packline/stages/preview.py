"""A recipe's first records, taken through the stages' own functions, with no store and no engine."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.errors import PacklineError, RecipeError
from packline.packing.samples import Kind, Samples
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.sources.lines import read_blocks, require_json_lines
from packline.stages.choice import checked_encoder
from packline.stages.examples import read_examples, tokenize_examples
from packline.stages.limit import apply_limit, limit_for
from packline.stages.start import choose, list_inputs
from packline.store.shards import Note


class Previewed(NamedTuple):
    place: str  # its file and line
    samples: Samples  # as far as they are kept: none if it is rejected, and two for a pair
    notes: list[tuple[str, str]]  # reasons and messages


class Preview:
    def __init__(self, recipe: Recipe, interval: Interval | None) -> None:
        self._recipe = recipe
        self._inputs = list_inputs(recipe, interval or Interval.today())
        choice = choose(recipe)
        self.encoder, facts = checked_encoder(choice)
        facts.warn()
        self._lacks = choice.lacks(facts)

    def records(self, count: int) -> list[Previewed]:
        """The first of each source, rejected ones included."""
        sources = range(len(self._recipe.sources))
        found = [record for source in sources for record in islice(self._records_of(source), count)]
        if not found:
            raise PacklineError(f"{self._inputs[0].path} holds no record. Check the paths under `sources`.")
        return found

    def _records_of(self, source: int) -> Iterator[Previewed]:
        schema = self._recipe.sources[source].schema_
        for path in (Path(file.path) for file in self._inputs if file.source == source):
            require_json_lines(path)
            blocks = read_blocks(path, 0, path.stat().st_size)
            for number, line in enumerate((line for block in blocks for line in block.split(b"\n")[:-1]), 1):
                notes: list[Note] = []
                batch = read_examples([line], number, schema, notes.append)
                if len(batch) or notes:
                    yield self._record(f"{path}, line {number}", batch, notes)

    def _record(self, place: str, batch: pa.RecordBatch, notes: list[Note]) -> Previewed:
        kinds = list(map(Kind, batch["kind"].to_pylist()))
        if kinds and kinds[0] in self._lacks:
            raise RecipeError(f"{place}: {self._lacks[kinds[0]]}")
        samples, _, later = tokenize_examples(self.encoder, batch, self._recipe.chat.train_on, fill=False)
        kept, problems = apply_limit(samples, limit_for(self._recipe, kinds))
        said = [(note.reason, note.message) for note in notes + later] + [each[1:] for each in problems]
        return Previewed(place, samples.take(np.flatnonzero(kept), kept[kept > 0]), said)
