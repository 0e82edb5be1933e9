"""List what there is to pack: for each split, the passes over its shards of tokens."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.errors import PacklineError
from packline.model.sample_images import without_cut_images
from packline.model.samples import Samples
from packline.model.splits import TRAIN
from packline.model.values.arrays import Ints, run_numbers
from packline.packing.padding import Padding
from packline.recipe.curate import split_names
from packline.runs.accounts.ledger import REJECTS
from packline.runs.manifests import ExportManifest, Manifest, Origin
from packline.runs.packing import trainer_for
from packline.runs.run import Run
from packline.stages.pack.limit import in_split
from packline.stages.pack.mix import Pass
from packline.stages.pack.records import RecordMaker, record_maker
from packline.store.shards import Amount, Shard, Store
from packline.store.token_index import TokenPool, id_of, pointing_at
from packline.trainers import TRAINERS

log = logging.getLogger("packline")

_BEFORE_PACKING = ("number", "reply_ends", "is_partial")  # the columns that only earlier steps read


@dataclass(frozen=True)
class ShardPass:
    """The samples that one token shard gives to one split, in one pass."""

    store: Store
    tokens: Shard
    limits: Shard
    drawn: Shard | None  # the limits of a partial pass
    origin: Origin
    split: int
    first: int  # the number of the shard's first record in the split, which is the same in every pass
    turn: int  # how many passes came before
    source: str  # its name
    padding: Padding
    records: tuple[RecordMaker, Shard] | None  # for a trainer that takes no tokens, with the examples

    @property
    def amount(self) -> Amount:
        return (self.drawn or self.limits).splits[self.split]

    def numbers(self) -> Ints:
        """Each record's number in the split."""
        if not self.drawn:
            return self.first + np.arange(self.amount.records)
        whole, drawn = (self.store.samples(each) for each in (self.limits, self.drawn))
        positions = in_split(whole, self.split)
        records: Ints = np.unique(
            run_numbers(whole.records[positions])[drawn["split"][positions] == self.split]
        )
        return self.first + records

    def outline(self) -> Samples:
        """The samples without their tokens."""
        limits = self.store.samples(self.drawn or self.limits)
        return self.padding.apply(limits.take(in_split(limits, self.split)))

    def take(self, order: Ints | slice) -> Samples:
        """The samples at these positions of the outline, with their places in the input and in the store."""
        limits = self.store.samples(self.drawn or self.limits)
        indices = in_split(limits, self.split)[order]
        stored = self.store.samples(self.tokens, tokens=False)
        samples = stored.take(indices, limits.lengths[indices])
        inputs, lines = self.origin.places(samples["line"])
        samples = samples.with_columns(input=inputs, line=lines, source=pa.repeat(self.source, len(samples)))
        if self.records:
            samples = self.records[0].attach(samples, list(self.store.batches(self.records[1])))
        else:
            samples = pointing_at(self.tokens, samples, stored.offsets[indices])
        return self.padding.apply(without_cut_images(samples).without(*_BEFORE_PACKING))

    def take_with_tokens(self, order: Ints) -> Samples:
        pool = TokenPool(self.take(order), self.store, {id_of(self.tokens): self.tokens}, self.padding)
        return pool.with_tokens(pool.samples)


class Partition(NamedTuple):
    """Samples that are packed apart from all others: a split, or one source of a split."""

    split: int
    source: int | None  # None unless the trainer keeps sources apart
    kept: list[ShardPass]


def partitions_of(
    run: Run, origins: list[Origin], limits: list[Shard], training: list[Pass]
) -> list[Partition]:
    tokens = run.manifest("tokenize", Manifest).shards
    by_source = TRAINERS[run.recipe.output.trainer].whole_documents
    sources = [file.source if by_source else None for file in run.job.inputs]
    recipe, trainer = run.recipe, trainer_for(run.recipe, run.kinds)
    names = [each.name or f"sources[{n}]" for n, each in enumerate(recipe.sources)]
    run.depends_on(names, *(f"sources[{n}].name" for n in range(len(names))))
    padding = Padding(recipe.pack.multiple, run.job.tokenizer.end_id, trainer.label_only_tokens)
    maker, examples = record_maker(recipe, trainer), run.examples

    def kept_in(split: int) -> Iterator[ShardPass]:
        firsts = list(accumulate((shard.splits[split].records for shard in limits), initial=0))
        for n, turn, drawn in (Pass(n) for n in range(len(limits))) if split else training:
            name = names[run.source_of(origins[n])]
            records = (maker, examples[n]) if maker else None
            kept = ShardPass(
                run.store,
                tokens[n],
                limits[n],
                drawn,
                origins[n],
                split,
                firsts[n],
                turn,
                name,
                padding,
                records,
            )
            if kept.amount.records:
                yield kept

    parts = [
        Partition(split, source, list(kept))
        for split in range(len(run.job.splits))
        for source, kept in groupby(kept_in(split), lambda each: sources[each.origin.input])
    ]
    _check_splits(run, {part.split for part in parts})
    return parts


def _check_splits(run: Run, filled: set[int]) -> None:
    sources = run.recipe.sources
    if 0 not in filled and any(source.split in (None, TRAIN) for source in sources):
        raise PacklineError(
            f"No record is left for the training split, so nothing was published. {_remedy(run)}"
        )
    expected = {*split_names(run.recipe.curate, sources), *(file.split for file in run.job.inputs)}
    for number, name in enumerate(run.job.splits):
        if number and number not in filled and name in expected:
            remedy = " If the records were split before, change curate.seed." * (
                name in run.recipe.curate.held_out
            )
            log.warning(f"No record is in the {name} split, so the output has none of that name.{remedy}")


def _remedy(run: Run) -> str:
    exported = run.manifest("export", ExportManifest)
    for number, source in enumerate(run.recipe.sources):
        origins = zip(exported.shards, exported.origins, strict=True)
        shards = [shard for shard, origin in origins if run.source_of(origin) == number]
        names = [name for shard in shards for name in shard.held_out]
        if names and not source.split and all(sum(each.held_out.values()) == each.records for each in shards):
            return (
                f"The `split` column holds out all of sources[{number}]. To train on that source, add "
                f"`split: train` to it. To write only a held-out split, add `split: {names[0]}`."
            )
    shares = "the shares in curate.splits, and " if run.recipe.curate.held_out else ""
    return f"Check {shares}the records that were left out, which are listed in {run.folder / REJECTS}"
