"""The first half of packing: decide how much of each sample is kept."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from packline.engines.base import Engine
from packline.packing.pairs import needs_a_mask, trained_span
from packline.packing.samples import Ints, Kind, Samples, samples_per_record
from packline.stages.kinds import kinds_in, trainer_for
from packline.stages.manifests import ExportManifest, Manifest
from packline.stages.run import Run, find_or_build
from packline.stages.tables import LIMITS, read_samples
from packline.store.files import digest
from packline.store.shards import Note, Shard, Store

if TYPE_CHECKING:
    from packline.recipe import Recipe

LOGIC = 2

NO_LIMIT = (1 << 31) - 1  # far more tokens than the largest record has

TOO_LONG = "too_long"
NOTHING_TO_TRAIN = "nothing_to_train"
BAD_PAIR = "bad_pair"
TRUNCATED = "truncated"  # its record is kept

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


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    tokens: Shard
    limit: Limit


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
    keys = [digest("limit", LOGIC, shard.identity, settings) for shard in tokens]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, keys[n], tokens[n], settings) for n in missing]
        return engine.map("pack (lengths)", _limit_shard, tasks)

    return find_or_build(run, "limit", keys, build, stage="pack")[0]


def _limit_shard(task: _Task) -> Shard:
    batch = next(task.store.batches(task.tokens))
    samples = read_samples(batch)
    kept, problems = apply_limit(samples, task.limit)
    with task.store.writer("limit", task.key, LIMITS) as writer:
        for index, reason, message in problems:
            writer.note(Note(int(samples.lines[index]), batch["id"][index].as_py(), reason, message))
        writer.write(pa.record_batch([kept, samples.kinds], schema=LIMITS))
        records = np.count_nonzero(kept[samples.kinds != Kind.REJECTED])
        slots = kept.sum() - task.limit.label_only * np.count_nonzero(kept)
        return writer.commit(int(records), tokens=int(slots))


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
