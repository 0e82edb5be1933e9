"""Make one shard of tokens: the samples of the records that the filters keep of one shard of examples.

Other filters may have kept some of the same records. Those records' samples are copied from the shards that
were made then, which a `subsets` document lists.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.chat.encoder import Meant
from packline.errors import Damaged, RecipeError
from packline.model.example import Kind, Task, TrainOn
from packline.model.reasons import BAD_ANSWER, UNUSED_FIELD
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.runs.setup.frozen_tokenizer import load_encoder
from packline.stages.tokenize.encoding import Tokenized, tokenize_examples
from packline.storage.documents import checksum, digest
from packline.store.filtered import left_out_by
from packline.store.shards import Shard, Store

LOGIC = 11

_MOST_SUBSETS = 16


class TokenSettings(NamedTuple):
    store: Store
    key: str  # a digest of the other settings, except `row_length`
    row_length: int
    tokenizer: str
    train_on: TrainOn
    meant: Meant
    task: Task | None  # not in `key`: only `kto` and `rl` change tokens, and export's key covers them
    reuse: bool


@dataclass(frozen=True)
class TokenTask:
    settings: TokenSettings
    examples: Shard
    filtered: Shard | None = None  # the filter shard, if it leaves any record out

    @property
    def store(self) -> Store:
        return self.settings.store

    @cached_property
    def whole_key(self) -> str:
        """The shard's key if no record is filtered."""
        return digest("tokenize", LOGIC, self.examples.identity, self.settings.key)

    @cached_property
    def key(self) -> str:
        return digest(self.whole_key, self.filtered.outcome) if self.filtered else self.whole_key

    def with_length(self, key: str) -> str:
        """The key for a shard with a long chat that was rendered only as far as a row reaches."""
        return digest(key, self.settings.row_length)


def tokenize_early(
    settings: TokenSettings, usable: Collection[Kind], examples: Shard, batches: list[pa.RecordBatch]
) -> bool:
    """Tokenize a shard that export has just built, unless the run may yet stop at export's checks."""
    is_doubtful = examples.unseen or not {BAD_ANSWER, UNUSED_FIELD}.isdisjoint(examples.notes)
    task = TokenTask(settings, examples)
    if (
        is_doubtful
        or examples.image_cuts
        or any(kind not in usable for kind in examples.kinds)
        or _find(task, task.key)
    ):
        return False
    try:
        return tokenize_shard(task, batches)[1]
    except RecipeError:  # the stage itself will report it
        return False


def tokenize_shard(task: TokenTask, examples: list[pa.RecordBatch] | None = None) -> tuple[Shard, bool]:
    """Return the shard, and whether any of its records had to be tokenized."""
    store, batches = task.store, examples or list(task.store.batches(task.examples))
    numbers = np.concatenate([batch["number"] for batch in batches])
    wanted = np.setdiff1d(numbers, left_out_by(store, task.filtered), assume_unique=True)
    subsets = store.recall("subsets", task.whole_key, list[str]) or []
    parts: list[Tokenized] = []
    for key in dict.fromkeys([task.whole_key, *subsets]) if task.settings.reuse else []:
        if len(wanted) and (part := _stored(task, key, wanted)):
            parts.append(part)
            wanted = np.setdiff1d(wanted, [*part.samples["number"], *(note.number for note in part.notes)])
    is_pieced = bool(parts)
    if len(wanted) < len(numbers):
        batches = [batch.filter(np.isin(batch["number"], wanted)) for batch in batches]
    if len(wanted) or not parts:
        parts += _tokenized(task.settings, [batch for batch in batches if len(batch)] or batches[:1])

    samples = Samples.join([part.samples for part in parts])
    if is_pieced:
        samples = samples.take(np.argsort(samples["number"], kind="stable"))
    shard = _write(task, samples, parts)
    if task.filtered:
        store.remember("subsets", task.whole_key, list(dict.fromkeys([task.key, *subsets]))[:_MOST_SUBSETS])
    return shard, bool(len(wanted)) or not is_pieced


def _find(task: TokenTask, key: str) -> Shard | None:
    return task.store.find("tokenize", key) or task.store.find("tokenize", task.with_length(key))


def _stored(task: TokenTask, key: str, wanted: Ints) -> Tokenized | None:
    """What an earlier shard has of the wanted records."""
    if shard := _find(task, key):
        with suppress(Damaged):  # the run doesn't hold that shard, so gc may have deleted it
            samples, notes = task.store.samples(shard), list(task.store.notes(shard))
            is_wanted = np.isin([note.number for note in notes], wanted)
            return Tokenized(
                samples.take(np.flatnonzero(np.isin(samples["number"], wanted))),
                [note for note, stays in zip(notes, is_wanted, strict=True) if stays],
                used_length=shard.key != key,
            )
    return None


def _tokenized(settings: TokenSettings, batches: list[pa.RecordBatch]) -> list[Tokenized]:
    encoder = load_encoder(settings.store, settings.tokenizer) if settings.tokenizer else None
    # Tokens are copied several times on their way to a file, so they are kept in few bytes.
    narrow = np.int32 if encoder and encoder.tokenizer.vocab_size > 1 << 16 else np.uint16
    parts = []
    for examples in batches:
        some, notes, used_length = tokenize_examples(
            encoder,
            examples,
            settings.train_on,
            settings.meant,
            fill=True,
            row_length=settings.row_length,
            task=settings.task,
        )
        parts.append(Tokenized(some.with_tokens(ids=some.ids.astype(narrow, copy=False)), notes, used_length))
    return parts


def _write(task: TokenTask, samples: Samples, parts: list[Tokenized]) -> Shard:
    key = task.with_length(task.key) if any(part.used_length for part in parts) else task.key
    # The key covers the tokenizer's files, but not the release of the library that reads them.
    outcome = digest(*map(checksum, (samples.ids, samples.trained, samples.offsets, samples["number"])))
    batch = samples.to_batch()  # a single batch, which later stages can memory-map without joining
    with task.store.writer("tokenize", key, batch.schema) as writer:
        writer.write(batch)
        for note in sorted((note for part in parts for note in part.notes), key=lambda note: note.number):
            writer.note(note)
        # Which of its two keys a shard has may depend on the shards that it was pieced from.
        return writer.commit(
            samples.record_count, tokens=len(samples.ids), outcome=outcome, stands_for=task.key
        )
