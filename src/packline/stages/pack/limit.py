"""The first half of packing: apply the masks, and decide how much of each sample is kept."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.engines.base import Engine
from packline.model.arrays import Ints
from packline.model.reasons import BAD_PAIR, NOTHING_TO_TRAIN, TOO_LONG, TRUNCATED
from packline.model.samples import Kind, Samples, samples_per_record
from packline.model.splits import LEFT_OUT
from packline.packing.lengths import Lengths, measure
from packline.packing.pairs import needs_a_mask, trained_span
from packline.runs.manifests import ExportManifest, Manifest
from packline.runs.run import Run, find_or_build
from packline.stages.export.preflight import kinds_in, trainer_for
from packline.stages.tables import LIMITS, read_samples
from packline.storage.documents import digest
from packline.store.shards import Amount, Note, Shard, Store

if TYPE_CHECKING:
    from packline.recipe import Recipe

LOGIC = 4

NO_LIMIT = (1 << 31) - 1  # far more tokens than the largest record has


_ALIKE = "The template prints both sides of the pair alike. Remove the record."
_UNMASKED = (
    "TRL trains all that follows a pair's prompt, and this one has more there than replies, such as a user's "
    "turn or a tool's result. End each side with its first reply, or set output.trainer to generic."
)


class Limit(NamedTuple):
    length: int
    label_only: int
    overflow: Literal["reject", "truncate", "split", "error"]
    sides_apart: bool = False  # each side of a pair has the length to itself, and keeps no mask


class Limits(NamedTuple):
    """The columns of `LIMITS`."""

    kept: Ints
    kinds: NDArray[np.uint8]
    splits: NDArray[np.uint8]


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    tokens: Shard
    mask: Shard | None
    splits: int
    limit: Limit
    stop_ids: list[int]


def limit_for(recipe: "Recipe", kinds: Collection[Kind]) -> Limit:
    trainer = trainer_for(recipe, kinds)
    if trainer.whole_documents or recipe.pack.length is None:
        return Limit(NO_LIMIT, 0, "reject")
    overflow = recipe.pack.overflow or ("split" if Kind.TEXT in kinds else "reject")
    sides_apart = Kind.CHOSEN in kinds and not trainer.packs
    return Limit(recipe.pack.length, trainer.label_only_tokens, overflow, sides_apart)


def limit_of(run: Run) -> Limit:
    return limit_for(run.recipe, kinds_in(run.manifest("export", ExportManifest)))


def limit(run: Run, engine: Engine) -> list[Shard]:
    tokens, settings = run.manifest("tokenize", Manifest).shards, limit_of(run)
    if settings.overflow == "error":  # it is the ledger that fails the run
        settings = settings._replace(overflow="reject")
    masks, splits = dict(enumerate(run.manifest("curate", Manifest).shards)), len(run.job.splits)
    keys = [
        digest("limit", LOGIC, shard.identity, masks[n].key if masks else None, splits, settings)
        for n, shard in enumerate(tokens)
    ]

    def build(missing: list[int]) -> list[Shard]:
        stops = run.job.tokenizer.stop_ids
        tasks = [_Task(run.store, keys[n], tokens[n], masks.get(n), splits, settings, stops) for n in missing]
        return engine.map("pack (lengths)", _limit_shard, tasks)

    return find_or_build(run, "limit", keys, build, stage="pack")[0]


def _limit_shard(task: _Task) -> Shard:
    """Its notes take in the tokenizer's. Neither speaks of a record that the mask leaves out."""
    batch = next(task.store.batches(task.tokens))
    samples = read_samples(batch)
    splits, masked = np.zeros(len(samples), np.uint8), set()
    if task.mask:
        lines, by_line = (column.to_numpy() for column in next(task.store.batches(task.mask)).columns)
        splits, masked = by_line[lines.searchsorted(samples.lines)], set(lines[by_line == LEFT_OUT].tolist())
    kept, problems = apply_limit(samples, task.limit)
    lengths = measure(samples, np.where(splits == LEFT_OUT, -1, kept), task.stop_ids)
    splits[kept == 0] = LEFT_OUT
    own = (Note(int(samples.lines[n]), batch["id"][n].as_py(), why, said) for n, why, said in problems)
    notes = heapq.merge(task.store.notes(task.tokens), own, key=lambda note: note.line)
    unmasked = (note for note in notes if note.line not in masked)
    name, limits = ("limit", task.key), Limits(kept, samples.kinds, splits)
    return write_limits(task.store, name, limits, unmasked, task.limit.label_only, task.splits, lengths)


def write_limits(
    store: Store,
    name: tuple[str, str],
    limits: Limits,
    notes: Iterable[Note],
    label_only: int,
    splits: int,
    lengths: Lengths | None,
) -> Shard:
    """`name` is the shard's kind and key."""
    amounts = []
    for inside in (limits.splits == split for split in range(splits)):
        records = np.count_nonzero(limits.kinds[inside] != Kind.REJECTED)
        amounts.append(Amount(int(records), int((limits.kept[inside] - label_only).sum())))
    with store.writer(*name, LIMITS) as writer:
        for note in notes:
            writer.note(note)
        writer.write(pa.record_batch(list(limits), schema=LIMITS))
        kept, tokens = sum(each.records for each in amounts), sum(each.tokens for each in amounts)
        return writer.commit(kept, tokens=tokens, splits=amounts, lengths=lengths)


def read_limits(store: Store, shard: Shard) -> Limits:
    return Limits(*(column.to_numpy() for column in next(store.batches(shard)).columns))


def apply_limit(samples: Samples, limit: Limit) -> tuple[Ints, list[tuple[int, str, str]]]:
    """How many tokens of each sample are kept, or 0. Then each loss: its sample, reason and message."""
    width, (first_trained, trained_end, _) = samples_per_record(samples.kinds), trained_span(samples)
    apart = limit.sides_apart and width == 2
    # With no mask, what the template prints after a reply's stop token would be trained.
    slots = ((trained_end if apart else samples.lengths) - limit.label_only).reshape(-1, width)
    needed = slots.max(axis=1) if apart else slots.sum(axis=1)
    is_text = samples.kinds[::width] == Kind.TEXT
    too_long = (needed > limit.length) & ~(is_text & (limit.overflow == "split"))
    # Sides that share a row may each keep half of it, and whatever the other leaves of its half.
    others = 0 if apart else needed[:, None] - slots
    allowed = np.maximum(limit.length // width, limit.length - others)
    kept = (np.where(too_long[:, None], np.minimum(slots, allowed), slots) + limit.label_only).ravel()
    trains = np.asarray((first_trained < kept).reshape(-1, width).all(axis=1))
    alike, unmasked = np.zeros((2, len(slots)), np.bool_)
    if width == 2:
        alike[:] = list(_alike(samples, kept))
    if apart:
        unmasked = trains & needs_a_mask(samples.take(np.arange(len(samples)), kept))

    problems = []
    for record in np.flatnonzero(too_long | ~trains | alike | unmasked).tolist():
        pair = "pair's prompt, with its longer reply," if apart else "pair, with both sides,"
        what = "text" if is_text[record] else "chat" if width == 1 else pair
        sizes = f"The {what} has {needed[record]:,} tokens, and a row holds {limit.length:,}."
        if too_long[record] and limit.overflow != "truncate":
            remedy = "split or truncate" if is_text[record] else "truncate"
            reason, message = TOO_LONG, f"{sizes} Raise pack.length, or set pack.overflow to {remedy}."
        elif too_long[record] and (alike[record] or not trains[record]):
            left = "its sides don't differ" if trains[record] else "it has no reply left"
            reason, message = NOTHING_TO_TRAIN, f"{sizes} Cut to fit, {left}."
        elif alike[record]:
            reason, message = BAD_PAIR, _ALIKE
        elif unmasked[record]:
            reason, message = BAD_PAIR, _UNMASKED
        elif too_long[record]:
            reason, message = TRUNCATED, f"{sizes} The rest was cut."
        else:
            reason, message = NOTHING_TO_TRAIN, "No token is trained. Check the replies, and their switches."
        problems.append((record * width, reason, message))
        if reason != TRUNCATED:
            kept[record * width : (record + 1) * width] = 0
    return kept, problems


def _alike(samples: Samples, kept: Ints) -> Iterator[bool]:
    """For each pair, whether its sides have the same ids as far as both go."""
    shorter = kept.reshape(-1, 2).min(axis=1).tolist()
    for (one, other), length in zip(samples.offsets[:-1].reshape(-1, 2).tolist(), shorter, strict=True):
        yield np.array_equal(samples.ids[one : one + length], samples.ids[other : other + length])
