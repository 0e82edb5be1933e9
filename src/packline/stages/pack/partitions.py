"""What there is to pack: for each split, the passes over its token shards, in parts that are packed apart."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.errors import PacklineError
from packline.model.arrays import Ints
from packline.model.samples import Kind, Samples
from packline.model.splits import TRAIN
from packline.recipe.curate import split_names
from packline.runs.ledger import REJECTS
from packline.runs.manifests import ExportManifest, Manifest, Origin
from packline.runs.run import Run
from packline.stages.pack.limit import read_limits
from packline.stages.pack.mix import Pass
from packline.stages.tables import read_samples
from packline.store.shards import Amount, Shard, Store
from packline.trainers import TRAINERS

log = logging.getLogger("packline")


@dataclass(frozen=True)
class Kept:
    """The samples that one token shard gives to one split, in one pass."""

    store: Store
    tokens: Shard
    limits: Shard
    drawn: Shard | None  # the limits of a partial pass
    origin: Origin
    split: int
    first: int  # the number of the shard's first record in the split, which is the same in every pass
    turn: int  # how many passes came before

    @property
    def amount(self) -> Amount:
        return (self.drawn or self.limits).splits[self.split]

    def numbers(self) -> Ints:
        """Of its records, in the split."""
        if not self.drawn:
            return self.first + np.arange(self.amount.records)
        whole, drawn = (read_limits(self.store, each) for each in (self.limits, self.drawn))
        records = (whole.splits == self.split) & (whole.kinds != Kind.REJECTED)
        return self.first + np.flatnonzero(drawn.splits[records] == self.split)

    def lengths_and_kinds(self) -> tuple[Ints, NDArray[np.uint8]]:
        lengths, kinds, splits = read_limits(self.store, self.drawn or self.limits)
        return lengths[splits == self.split], kinds[splits == self.split]

    def take(self, positions: Ints | slice) -> Samples:
        lengths, _, splits = read_limits(self.store, self.drawn or self.limits)
        indices = np.flatnonzero(splits == self.split)[positions]
        samples = read_samples(next(self.store.batches(self.tokens))).take(indices, lengths[indices])
        inputs = np.full(len(samples), self.origin.input)
        return replace(samples, inputs=inputs, lines=samples.lines + self.origin.first_line)


class Partition(NamedTuple):
    """No group has samples of two parts."""

    split: int
    source: int | None  # if the trainer keeps them apart
    kept: list[Kept]


def partitions_of(
    run: Run, origins: list[Origin], limits: list[Shard], training: list[Pass]
) -> list[Partition]:
    tokens = run.manifest("tokenize", Manifest).shards
    by_source = TRAINERS[run.recipe.output.trainer].whole_documents
    sources = [file.source if by_source else None for file in run.job.inputs]

    def kept_in(split: int) -> Iterator[Kept]:
        firsts = list(accumulate((shard.splits[split].records for shard in limits), initial=0))
        for n, turn, drawn in (Pass(n) for n in range(len(limits))) if split else training:
            kept = Kept(run.store, tokens[n], limits[n], drawn, origins[n], split, firsts[n], turn)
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
            log.warning(f"No record is in the {name} split, so the output has none of that name.")


def _remedy(run: Run) -> str:
    exported = run.manifest("export", ExportManifest)
    for number, source in enumerate(run.recipe.sources):
        origins = zip(exported.shards, exported.origins, strict=True)
        shards = [shard for shard, origin in origins if run.job.inputs[origin.input].source == number]
        names = [name for shard in shards for name in shard.held_out]
        if names and not source.split and all(sum(each.held_out.values()) == each.records for each in shards):
            return (
                f"The `split` column holds out all of sources[{number}]. To train on that source, add "
                f"`split: train` to it. To write only a held-out split, add `split: {names[0]}`."
            )
    shares = "the shares in curate.splits, and " if run.recipe.curate.held_out else ""
    return f"Check {shares}the records that were left out, which are listed in {run.folder / REJECTS}"
