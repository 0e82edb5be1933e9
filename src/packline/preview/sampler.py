"""Take some of a recipe's records through the stages' own functions, with no store and no engine."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from packline.chat.encoder import Encoder
from packline.errors import Problem, RecipeError, Rejected
from packline.media.opening import ImageFiles
from packline.model.example import Kind
from packline.model.example_batch import Chats
from packline.model.reasons import SOURCE_FILTERS, Note
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.packing.overflow import Limit, Shortfall, apply_limit
from packline.recipe.dates import Interval
from packline.recipe.settings import Recipe
from packline.runs.accounts.scrubbing import scrubbed_errors, scrubbed_reject
from packline.runs.cluster import spark_engine
from packline.runs.manifests import InputFile
from packline.runs.packing import limit_for
from packline.runs.setup.filters import freeze_filters
from packline.runs.setup.inputs import find_sources, image_folders_of
from packline.runs.setup.tokenizer_check import EncoderFacts, checked_encoder
from packline.runs.setup.tokenizer_choice import choose
from packline.sources.files.base import FilePart
from packline.sources.files.chunks import Chunk, json_chunks
from packline.sources.files.detect import detect
from packline.sources.finding.listing import state_of
from packline.sources.reading import Reject, read_chunk
from packline.sources.rules import RecordReader
from packline.stages.curate.filters import objections_to
from packline.stages.curate.redact import redacted
from packline.stages.export.images import why_images_are_refused
from packline.stages.export.preflight import what_is_lost
from packline.stages.export.queries import some_rows
from packline.stages.tokenize.encoding import tokenize_examples
from packline.stages.tokenize.special_tokens import meant_by
from packline.storage import place_of
from packline.tokenizers.models.model_config import ModelFacts

T = TypeVar("T")

_MOST_PARTS = 16
_MOST_IMAGES = 200  # in one chunk


class Trial(NamedTuple):
    """What export, the filters, redaction, tokenize and the length limit make of one chunk."""

    file: InputFile
    has_lines: bool  # false for a query or the middle of a file, where line numbers are unknown
    examples: pa.RecordBatch
    rejects: list[Reject]  # from export and the filters
    samples: Samples
    notes: list[Note]  # from redaction and tokenize
    limit: Limit
    kept: Ints
    shortfalls: list[Shortfall]
    unused: list[str]  # the unused fields of the file's records so far


class NeedsTemplate(RecipeError):
    """The records are chats, and neither the tokenizer nor the recipe has a chat template."""


class Sampler:
    def __init__(self, recipe: Recipe, interval: Interval | None) -> None:
        self.recipe = recipe
        self.sources = find_sources(recipe, interval or Interval.today())
        self.filters = freeze_filters(recipe)
        self.choice = choose(recipe)
        self.encoder: Encoder | None = None
        self.facts: EncoderFacts | None = None
        if self.choice:
            self.encoder, self.facts = checked_encoder(self.choice)
        self.model = self.choice.model if self.choice else ModelFacts()

    def warn(self) -> None:
        if self.facts:
            self.facts.warn()

    def from_the_start(self, source: int, most_rows: int) -> Iterator[Trial]:
        """Yield a source's records one at a time. `most_rows` limits only a query: files are read lazily."""
        for file in sorted(self._files_of(source), key=lambda file: file.is_held_out):  # training data first
            if query := self.sources.queries.get(source):
                with closing(spark_engine(self.recipe)) as spark:
                    rows = some_rows(spark, query, most_rows)
                yield from self._trials(file, json_chunks(rows, 1), has_lines=False)
            else:
                yield from self._trials(file, self._whole(file).chunks(1), has_lines=True)

    def from_all_over(self, source: int, size: int) -> Iterator[Trial]:
        """Yield about `size` bytes of a source's files, in evenly spaced chunks."""
        parts = [
            (file, number == 0, part)
            for file in _evenly_spaced(self._files_of(source))
            for number, part in enumerate(self._whole(file).cut(state_of(place_of(file.path)).size, size))
        ]
        chosen = _evenly_spaced(parts)
        for file, is_start, part in chosen:
            yield from self._trials(file, islice(part.chunks(size // len(chosen)), 1), has_lines=is_start)

    def _files_of(self, source: int) -> list[InputFile]:
        return [file for file in self.sources.inputs if file.source == source]

    def _whole(self, file: InputFile) -> FilePart:
        state_of(place := place_of(file.path))  # refuses what is not a plain file
        return detect(place, self.recipe.sources[file.source].file_options)

    def _trials(self, file: InputFile, chunks: Iterable[Chunk], *, has_lines: bool) -> Iterator[Trial]:
        reader, line = RecordReader(file.rules(self.sources.rules[file.source])), 1
        for chunk in chunks:
            examples, rejects, replaced = self._curated(file, chunk, line, reader)
            line += len(chunk)
            if len(examples) or rejects:
                kinds = self._checked_kinds(file, examples, has_lines)
                limit = limit_for(self.recipe, kinds)
                samples, notes, _ = tokenize_examples(
                    self.encoder,
                    examples,
                    self.recipe.chat.train_on,
                    meant_by(self.recipe.sources[file.source]),
                    fill=False,
                    row_length=limit.length,
                    task=self.recipe.task,
                )
                yield Trial(
                    file,
                    has_lines,
                    examples,
                    rejects,
                    samples,
                    replaced + notes,
                    limit,
                    *apply_limit(samples, limit),
                    reader.unused,
                )

    def _curated(
        self, file: InputFile, chunk: Chunk, line: int, reader: RecordReader
    ) -> tuple[pa.RecordBatch, list[Reject], list[Note]]:
        """Read, filter and redact a chunk. The notes say what was redacted."""
        kinds = self.recipe.curate.redact
        with scrubbed_errors(kinds):
            examples, rejects = read_chunk(chunk, line, reader)
            examples, rejects = self._with_open_images(file, examples, rejects)
            filtered = objections_to(examples, self.filters, lambda line: (file.path, line))
        examples = examples.filter(~np.isin(examples["number"], [note.number for note in filtered]))
        rejects += map(_as_reject, filtered)
        if not kinds:
            return examples, rejects, []
        examples, replaced = redacted(examples, kinds)
        return (
            examples,
            [each._replace(error=scrubbed_reject(each.error, kinds)) for each in rejects],
            replaced,
        )

    def _with_open_images(
        self, file: InputFile, examples: pa.RecordBatch, rejects: list[Reject]
    ) -> tuple[pa.RecordBatch, list[Reject]]:
        """A chunk can name thousands of images, so only its start is used."""
        if not len(owners := Chats(examples).images()[0]):
            return examples, rejects
        if len(owners) > _MOST_IMAGES:
            examples = examples[: owners[_MOST_IMAGES] + 1]
            rejects = [each for each in rejects if each.number < examples["number"][-1].as_py()]
        of_model = self.choice.why_no_images(self.facts) if self.choice and self.facts else ""
        refusal = why_images_are_refused(self.recipe, set(map(Kind, examples["kind"].to_pylist())), of_model)
        opened, notes = ImageFiles(examples, image_folders_of(self.recipe, file), refusal).open()
        return opened, rejects + list(map(_as_reject, notes))

    def is_filter(self, reason: str) -> bool:
        return reason in (*SOURCE_FILTERS, *(each.name for each in self.filters))

    def _checked_kinds(self, file: InputFile, examples: pa.RecordBatch, has_lines: bool) -> set[Kind]:
        """Return the kinds of these examples. Raise for any kind that export's own checks would refuse."""
        kinds, choice = examples["kind"].to_pylist(), self.choice
        lacks = choice.lacks(self.facts) if choice and self.facts else {}
        found = set(map(Kind, kinds))
        for kind in sorted(found):
            if problem := lacks.get(kind) or what_is_lost(self.recipe, kind):
                error = (
                    NeedsTemplate
                    if kind in (Kind.CHAT, Kind.PAIR, Kind.PROMPT)
                    and choice
                    and not (choice.has_template or choice.is_tekken)
                    else RecipeError
                )
                line = examples["line"][kinds.index(kind)].as_py() if has_lines else 0
                raise error(Problem(problem, file=file.path, line=line))
        require_one_kind(found, file)
        return found


def _as_reject(note: Note) -> Reject:
    return Reject(note.number, note.line, note.id, Rejected(note.reason, note.message))


def require_one_kind(kinds: set[Kind], file: InputFile) -> None:
    if Kind.PAIR in kinds and len(kinds) > 1:
        problem = "preference pairs can't share a recipe with other records."
        raise RecipeError(Problem(problem, "Put them in files of their own.", file=file.path))


def _evenly_spaced(items: Sequence[T]) -> list[T]:
    count = min(len(items), _MOST_PARTS)
    return [items[number * len(items) // count] for number in range(count)]
