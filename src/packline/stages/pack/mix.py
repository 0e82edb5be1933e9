"""How often each record of the training split is packed: whole passes over its source, and then a draw."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packline.curation.draws import MAX_PASSES
from packline.engines.base import Engine
from packline.errors import PacklineError
from packline.model.splits import TRAIN
from packline.output.version import Share
from packline.runs.manifests import ExportManifest
from packline.runs.run import Run
from packline.stages.pack.subsample import Terms, draw
from packline.store.shards import Amount, Shard

log = logging.getLogger("packline")


class _Pool(NamedTuple):
    """A source, or all that have one name in `weights`."""

    name: str
    share: float | None
    shards: list[int]  # that have records in the training split
    whole_passes: int
    last_pass: Terms


class Pass(NamedTuple):
    """One of a token shard's turns in a split."""

    shard: int
    turn: int = 0
    drawn: Shard | None = None  # limits, if it takes only some of the records


class Mix(NamedTuple):
    limits: list[Shard]  # without the records that no pass takes
    passes: list[Pass]  # the training split, in its order
    shares: list[Share]


def mix(run: Run, engine: Engine, limits: list[Shard]) -> Mix:
    sources = [
        run.job.inputs[origin.input].source for origin in run.manifest("export", ExportManifest).origins
    ]
    pools = list(_pools(run, sources, limits))
    to_draw = [pool for pool in pools if pool.shards and (pool.last_pass.amount or not pool.whole_passes)]
    drawn = draw(run, engine, limits, [(pool.last_pass, pool.shards) for pool in to_draw])
    # A source's passes follow one another, each through all its shards. The drawn one is last.
    whole = {n: pool.whole_passes for pool in pools for n in pool.shards}
    order = [(sources[n], turn, n) for n, count in whole.items() for turn in range(count + (n in drawn))]
    is_mixed = run.recipe.pack.mix or any(source.repeat != 1 for source in run.recipe.sources)
    return Mix(
        [drawn[n] if whole.get(n) == 0 else shard for n, shard in enumerate(limits)],
        [Pass(n, turn, None if turn < whole[n] else drawn[n]) for _, turn, n in sorted(order)],
        _shares(pools, limits, drawn) if is_mixed else [],
    )


def _trained(limits: Iterable[Shard]) -> Amount:
    """What these shards have in the training split."""
    amounts = [shard.splits[0] for shard in limits]
    return Amount(sum(each.records for each in amounts), sum(each.tokens for each in amounts))


def _pools(run: Run, sources: list[int], limits: list[Shard]) -> Iterator[_Pool]:
    """`sources` has the source of each shard."""
    settings, total = run.recipe.pack.mix, _trained(limits).tokens
    # A pool is numbered after its first source. Only under pack.mix do sources of one name share one.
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
        if settings:  # which counts tokens, where `repeat` counts records
            share = settings.weights[name] / sum(settings.weights.values())
            has, wanted = amount.tokens, round(share * (settings.tokens or total))
        if has and wanted > has * MAX_PASSES:
            raise PacklineError(
                f"pack.mix asks for {wanted:,} tokens of {name}, which has {has:,}. That is over "
                f"{MAX_PASSES:,} passes. Lower its weight, or pack.mix.tokens."
            )
        passes, rest = divmod(wanted, has) if has else (0, 0)
        seed = f"{run.recipe.pack.seed} draw {number}"
        terms = Terms(seed, rest, out_of=has, by_tokens=bool(settings), is_only_pass=not passes)
        yield _Pool(name, share, shards[number], passes, terms)


def _shares(pools: list[_Pool], limits: list[Shard], drawn: dict[int, Shard]) -> list[Share]:
    given = []
    for _, _, shards, passes, terms in pools:
        whole, last = _trained(limits[n] for n in shards), _trained(drawn[n] for n in shards if n in drawn)
        part = (last.tokens if terms.by_tokens else last.records) / (terms.out_of or 1)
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
