"""Turn chunks of records into shards of examples. A shard's key is a hash of the data it was made from."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from packline.model.example_batch import EXAMPLES, Chats
from packline.runs.run import Run
from packline.sizes import growing_sizes, stretches
from packline.sources.files.arrow_values import digest_of_rows
from packline.sources.files.chunks import CHUNK_BYTES, Chunk, merged
from packline.sources.reading import read_chunk
from packline.sources.rules import RecordReader, Rules
from packline.sources.schemas import SCHEMAS
from packline.sources.transform import tracker_of
from packline.storage.documents import digest
from packline.store.shards import FileLines, Shard, Store, short_digest

LOGIC = 14

# An image gives up to 16,000 tokens for a few bytes of its record, so a shard is cut after this many.
_IMAGES_IN_A_PIECE = 500

# Given a new shard and its examples, does the next stage's work on them. Returns whether there was any.
NextStage = Callable[[Shard, list[pa.RecordBatch]], bool]


class Exported(NamedTuple):
    shard: Shard
    built: bool
    change: str = ""  # which of a transform's dependencies changed, if that is why the shard was built
    unopened: Shard | None = None  # the shard that it was cut from, if that has images
    file: int = 0  # the number of the shard's first file, among its task's files or the run's inputs
    tokenized: bool = False  # in the same pass


class ExampleCounts:
    """What a shard's receipt says about its examples."""

    def __init__(self) -> None:
        self._kinds, self._held_out, self._sums = Counter[int](), Counter[str](), Counter[str]()
        self._image_owners: list[int] = []  # for each image, its record's number
        self.names_files = False

    def add(self, examples: pa.RecordBatch) -> None:
        chats = Chats(examples)
        self._kinds.update(examples["kind"].to_numpy().tolist())
        self._held_out.update(examples["split"].drop_null().to_pylist())
        owners, images = chats.images()
        self._image_owners += examples["number"].take(owners).to_pylist()
        self.names_files |= any(images.field("source").to_pylist())
        self._sums.update(
            labelled=len(examples["label"].drop_null()),
            truths=len(examples["truth"].drop_null()),
            unprompted=int(chats.are_unprompted().sum()),
        )

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "records": self._kinds.total(),
            "kinds": tuple(sorted(self._kinds)),
            "held_out": dict(sorted(self._held_out.items())),
            "images": len(self._image_owners),
            **self._sums,
        }

    @property
    def image_cuts(self) -> tuple[int, ...]:
        starts = list(dict.fromkeys(self._image_owners[::_IMAGES_IN_A_PIECE]))
        return (0, *starts[1:]) if starts else ()


@dataclass(frozen=True)
class Exporter:
    store: Store
    rules: Rules
    rules_key: str
    shard_bytes: int
    reuse: bool
    next_stage: NextStage | None = None

    @property
    def chunk_bytes(self) -> int:
        return min(self.shard_bytes, CHUNK_BYTES)

    def shards_of(self, chunks: Iterable[Chunk], *, is_whole: bool = False) -> list[Exported]:
        """`is_whole` means that this task reads a whole input.

        The task then makes small shards and leaves them untokenized, so that tokenize can use several cores.
        """
        exporter = replace(self, next_stage=None) if is_whole else self
        sizes = growing_sizes(self.shard_bytes) if is_whole else self.shard_bytes
        return [exporter.shard_of(some) for some in stretches(chunks, sizes, lambda chunk: chunk.size)]

    def why_stale(self, shard: Shard) -> str:
        """Why a stored shard can't be reused, or "" if it can."""
        transform = self.rules.transform
        return tracker_of(transform).why_stale(shard.dependencies) if transform else ""

    def shard_of(self, chunks: list[Chunk]) -> Exported:
        return self._shard(chunks, _digest_of(chunks), [])

    def shard_of_files(self, files: Sequence[list[Chunk]]) -> Exported:
        """One shard of several small files, given the chunks of each."""
        digests = list(map(_digest_of, files))
        wholes = [
            (sum(map(len, chunks)), short_digest(each)) for chunks, each in zip(files, digests, strict=True)
        ]
        return self._shard(merged(chain.from_iterable(files), self.chunk_bytes), digest(digests), wholes)

    def _shard(self, chunks: Iterable[Chunk], lines_digest: str, files: list[tuple[int, int]]) -> Exported:
        key = digest("export", LOGIC, self.rules_key, lines_digest)
        stored = self.store.find("export", key) if self.reuse else None
        change = self.why_stale(stored) if stored else ""
        if stored and not change:
            return Exported(stored, built=False)
        transform, reader = self.rules.transform, RecordReader(self.rules)
        lines, outcome, counts = 0, "", ExampleCounts()
        batches, used_lines = [], []
        with self.store.writer("export", key, EXAMPLES, compact=True) as writer:
            for chunk in chunks:
                examples, rejects = read_chunk(chunk, lines, reader)
                writer.write(examples)
                for reject in rejects:
                    writer.note(reject.note)
                counts.add(examples)
                batches += [examples] if self.next_stage else []
                used_lines += (
                    [*examples["line"].to_pylist(), *(each.line for each in rejects)] if files else []
                )
                lines += len(chunk)
                # Later keys cover the transform's output, since a transform may depend on anything.
                if transform:
                    outcome = digest(outcome, digest_of_rows(examples), dict(writer.reasons))
            shard = writer.commit(
                **counts.facts,
                outcome=outcome,
                lines=lines,
                lines_digest=lines_digest,
                files=_file_lines(files, used_lines),
                added=reader.added,
                unseen=tuple(sorted(reader.unseen | reader.chooser.unseen)),
                excluded=tuple(sorted(reader.chooser.met)),
                unused=tuple(reader.unused),
                image_cuts=counts.image_cuts,
                names_files=counts.names_files,
                dependencies=tracker_of(transform).dependencies() if transform else (),
            )
        tokenized = bool(self.next_stage and self.next_stage(shard, batches))
        return Exported(shard, built=True, change=change, tokenized=tokenized)


def _digest_of(chunks: list[Chunk]) -> str:
    return digest([chunk.digest() for chunk in chunks])


def _file_lines(files: list[tuple[int, int]], used_lines: list[int]) -> tuple[FileLines, ...]:
    """`files` has each file's number of lines and its digest. `used_lines` are the lines with a record."""
    ends = np.cumsum([lines for lines, _ in files])
    used = set(ends.searchsorted(used_lines, side="right").tolist())
    return tuple(FileLines(*each, has_record=n in used) for n, each in enumerate(files))


def exporter_for(run: Run, source: int, rules: Rules, next_stage: NextStage | None = None) -> Exporter:
    """Make the exporter for a source. `rules` are the source's own, or the rules for one of its files."""
    name, portable, size = f"sources[{source}]", rules.portable(), run.recipe.shards.source_size
    keys = [
        run.depends_on(
            msgspec.structs.replace(portable, task=None, keep=[]),
            *(f"{name}.{key}" for key in ("schema", "columns", "ignore", "where")),
            "curate.split_by",
        ),
        run.depends_on(rules.task, "task"),
        run.depends_on(rules.keep, "output.keep"),
        run.depends_on(portable.transform, f"the transform of {name}"),
        run.depends_on(SCHEMAS.plugin(rules.schema), "a schema's plugin"),
    ]
    run.depends_on(size, "shards.source_size")
    return Exporter(run.store, rules, digest(keys), size, "export" not in run.job.rebuild, next_stage)
