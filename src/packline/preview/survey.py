"""Read and tokenize a sample of a recipe's files, to see what the recipe needs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from packline.errors import RecipeError
from packline.model.reasons import TRUNCATED
from packline.model.samples import Kind, samples_per_record
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.runs.ledger import is_reject
from packline.runs.manifests import InputFile
from packline.runs.setup.inputs import find_sources
from packline.runs.setup.tokenizer_check import checked_encoder
from packline.runs.setup.tokenizer_choice import choose
from packline.sizes import stretches
from packline.sources.files.base import Line
from packline.sources.files.detect import detect
from packline.sources.listing import state_of
from packline.sources.rules import RecordReader
from packline.stages.pack.limit import apply_limit, limit_for
from packline.stages.tokenize.encoding import read_examples, tokenize_examples
from packline.storage import place_of
from packline.store.shards import Note
from packline.tokenizers.model_config import ModelFacts

T = TypeVar("T")

_SAMPLE_BYTES = 8 << 20
_MOST_PARTS = 16


@dataclass
class Survey:
    needs_template: bool = False  # if so, the rest is not filled in
    model: ModelFacts = field(default_factory=ModelFacts)
    held_out: list[InputFile] = field(default_factory=list)  # the files that no training takes
    kinds: set[Kind] = field(default_factory=set)
    lengths: list[int] = field(default_factory=list)  # in tokens, of each record that can be used
    unfit: Counter[str] = field(default_factory=Counter)  # of those, the ones that packing would reject
    rejected: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)  # for each reason, a place and a message


def survey(recipe: Recipe) -> Survey:
    """Of the first source, which is the one that `packline init` was given."""
    sources, choice = find_sources(recipe, Interval.today()), choose(recipe)
    encoder, facts = checked_encoder(choice)
    found, lacks = Survey(model=choice.model), choice.lacks(facts)
    found.held_out = [file for file in sources.inputs if file.source == 0 and file.is_held_out]
    for file, is_start, lines in _sample(recipe, [file for file in sources.inputs if file.source == 0]):
        notes: list[Note] = []
        place, reader = file.path, RecordReader(file.rules(sources.rules[0]))
        batch = read_examples(lines, 1, reader, notes.append)
        found.kinds.update(map(Kind, batch["kind"].to_pylist()))
        if found.kinds - {Kind.TEXT} and not choice.has_template:
            return Survey(needs_template=True)
        if problem := next((lacks[kind] for kind in found.kinds if kind in lacks), None):
            raise RecipeError(f"{place}: {problem}")
        if Kind.CHOSEN in found.kinds and found.kinds - {Kind.CHOSEN, Kind.REJECTED}:
            raise RecipeError(
                f"{place}: preference pairs can't share a recipe with other records. FilePart them."
            )
        samples, _, later = tokenize_examples(encoder, batch, recipe.chat.train_on, fill=False)
        sides = samples.lengths.reshape(-1, samples_per_record(samples.kinds))
        limit = limit_for(recipe, found.kinds)
        found.lengths += (sides.max(axis=1) if limit.sides_apart else sides.sum(axis=1)).tolist()
        found.unfit.update(reason for _, reason, _ in apply_limit(samples, limit)[1] if reason != TRUNCATED)
        for note in notes + later:
            if is_reject(note.reason):
                found.rejected[note.reason] += 1
                where = f"{place}, line {note.line}" if is_start else place
                found.firsts.setdefault(note.reason, f"{where}: {note.message}")
    return found


def _sample(recipe: Recipe, files: list[InputFile]) -> Iterator[tuple[InputFile, bool, list[Line]]]:
    """The first lines of parts from all over the data, and whether each part starts its file."""
    options = recipe.sources[0].file_options
    parts = []
    for file in _spread(files):
        size = state_of(place := place_of(file.path)).size
        own = detect(place, options).cut(size, _SAMPLE_BYTES)
        parts += [(file, number == 0, part) for number, part in enumerate(own)]
    chosen = _spread(parts)
    for file, is_start, part in chosen:
        yield file, is_start, next(stretches(part.lines(), _SAMPLE_BYTES // len(chosen)), [])


def _spread(items: Sequence[T]) -> list[T]:
    """A few, evenly spaced."""
    count = min(len(items), _MOST_PARTS)
    return [items[number * len(items) // count] for number in range(count)]
