"""Decide how often each training record is packed: whole passes over its source, and then a subsample."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packline.engines.base import Engine
from packline.errors import PacklineError
from packline.model.splits import TRAIN
from packline.output.version import Share
from packline.packing.random_subset import MAX_PASSES
from packline.runs.manifests import ExportManifest
from packline.runs.run import Run
from packline.stages.pack.subsample import Quota, subsample
from packline.store.shards import Amount, Shard

log = logging.getLogger("packline")


class _Pool(NamedTuple):
    """A source, or all the sources that share a name in `pack.mix.weights`."""

    name: str
    share: float | None
    shards: list[int]  # the pool's shards that have records in the training split
    whole_passes: int
    last_pass: Quota


class Pass(NamedTuple):
    """One pass over a token shard in a split. `turn` is the number of passes before it."""

    shard: int
    turn: int = 0
    drawn: Shard | None = None  # the subsample's limits, if this is a partial pass


class Mix(NamedTuple):
    limits: list[Shard]  # each shard's limits, without the records that no pass takes
    passes: list[Pass]  # the training split's passes, in order
    shares: list[Share]


def mix(run: Run, engine: Engine, limits: list[Shard], label_only: int) -> Mix:
    sources = [run.source_of(origin) for origin in run.manifest("export", ExportManifest).origins]
    pools = list(_pools(run, sources, limits))
    to_subsample = [
        pool for pool in pools if pool.shards and (pool.last_pass.amount or not pool.whole_passes)
    ]
    drawn = subsample(
        run, engine, limits, label_only, [(pool.last_pass, pool.shards) for pool in to_subsample]
    )
    # A source's passes follow one another, each through all its shards. The partial pass is last.
    whole = {n: pool.whole_passes for pool in pools for n in pool.shards}
    order = [(sources[n], turn, n) for n, count in whole.items() for turn in range(count + (n in drawn))]
    is_mixed = run.recipe.pack.mix or any(source.repeat != 1 for source in run.recipe.sources)
    return Mix(
        [drawn[n] if whole.get(n) == 0 else shard for n, shard in enumerate(limits)],
        [Pass(n, turn, None if turn < whole[n] else drawn[n]) for _, turn, n in sorted(order)],
        _shares(pools, limits, drawn) if is_mixed else [],
    )


def _trained(limits: Iterable[Shard]) -> Amount:
    """The records and tokens that these shards have in the training split."""
    amounts = [shard.splits[0] for shard in limits]
    return Amount(sum(each.records for each in amounts), sum(each.tokens for each in amounts))


def _pools(run: Run, sources: list[int], limits: list[Shard]) -> Iterator[_Pool]:
    """Yield each pool, with its whole passes and its last pass's quota. `sources` has each shard's source."""
    settings, total = run.recipe.pack.mix, _trained(limits).tokens
    # A pool takes the number of its first source. Sources of one name share a pool only under pack.mix.
    firsts: dict[str | int, int] = {}
    pool_of = {}
    for number, source in enumerate(run.recipe.sources):
        if source.split in (None, TRAIN):
            pool_of[number] = firsts.setdefault(source.name if settings and source.name else number, number)
        elif source.repeat != 1:
            log.warning(f"sources[{number}].repeat plays no part, since only the training split is repeated.")
    shards = defaultdict(list)
    for n, shard in enumerate(limits):
        if shard.splits[0].records:
            shards[pool_of[sources[n]]].append(n)

    for number in firsts.values():
        source, amount = run.recipe.sources[number], _trained(limits[n] for n in shards[number])
        name, share = source.name or f"sources[{number}]", None
        has, wanted = amount.records, round(amount.records * source.repeat)
        if settings:  # pack.mix counts tokens, whereas `repeat` counts records
            share = settings.weights[name] / sum(settings.weights.values())
            has, wanted = amount.tokens, round(share * (settings.tokens or total))
        if has and wanted > has * MAX_PASSES:
            raise PacklineError(
                f"pack.mix asks for {wanted:,} tokens of {name}, which has {has:,}. That is over "
                f"{MAX_PASSES:,} passes. Lower its weight, or pack.mix.tokens."
            )
        passes, rest = divmod(wanted, has) if has else (0, 0)
        seed = f"{run.recipe.pack.seed} draw {number}"
        quota = Quota(seed, rest, out_of=has, by_tokens=bool(settings), is_only_pass=not passes)
        by_weight = ["pack.mix", f"sources[{number}].name"] if settings else []
        run.depends_on((passes, quota), f"sources[{number}].repeat", "pack.seed", *by_weight)
        yield _Pool(name, share, shards[number], passes, quota)


def _shares(pools: list[_Pool], limits: list[Shard], drawn: dict[int, Shard]) -> list[Share]:
    given = []
    for _, _, shards, passes, quota in pools:
        whole, last = _trained(limits[n] for n in shards), _trained(drawn[n] for n in shards if n in drawn)
        part = (last.tokens if quota.by_tokens else last.records) / (quota.out_of or 1)
        given.append((passes * whole.tokens + last.tokens, round(passes + part, 6)))
    total = sum(tokens for tokens, _ in given) or 1
    return [
        Share(pool.name, pool.share, tokens / total, tokens, passes)
        for pool, (tokens, passes) in zip(pools, given, strict=True)
    ]


def check_shares(shares: list[Share]) -> None:
    for each in shares:
        if each.token_share_asked and not each.tokens:
            raise PacklineError(
                f"pack.mix gets no token from {each.source}, so nothing was published. None of its records "
                "is left in the training split, or none fits its share. Set its weight to 0, or raise "
                "pack.mix.tokens."
            )
    for each in shares:
        if each.token_share_asked and abs(each.token_share_reached / each.token_share_asked - 1) > 0.01:
            log.warning(
                f"{each.source} has {each.token_share_reached:.2%} of the tokens, not "
                f"{each.token_share_asked:.2%}, since records are drawn whole. Raise pack.mix.tokens."
            )
