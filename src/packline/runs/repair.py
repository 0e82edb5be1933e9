"""Once one shard has turned out damaged, find all the others, so that one more pass rebuilds them."""

from functools import partial

from packline.engines.base import Engine
from packline.errors import Damaged, TransientError
from packline.output.history.lease import holds_in
from packline.runs.manifests import ExportManifest
from packline.runs.run import Run
from packline.runs.setup.frozen_tokenizer import freeze_tokenizer, read_bundle
from packline.runs.setup.tokenizer_choice import choose
from packline.store.shards import SHARD_KINDS, Shard, Store


def discard_damaged(run: Run, engine: Engine) -> None:
    """Discard the run's damaged shards. A damaged tokenizer is stored again here, as no stage makes it."""
    holds = [hold for hold in holds_in(run.lease.in_store) if hold.kind in SHARD_KINDS]
    held = [(hold.kind, key) for hold in holds for key in dict.fromkeys(hold.keys or [])]
    engine.map("checking the store", partial(_discard_if_damaged, run.store), held)
    try:
        if run.job.tokenizer.key:
            read_bundle(run.store, run.job.tokenizer.key)
    except Damaged as error:
        if freeze_tokenizer(run.store, choose(run.recipe)).key != run.job.tokenizer.key:
            raise TransientError(
                f"{error}, and the tokenizer or template has changed since. Start the run again from export."
            ) from None


def _discard_if_damaged(store: Store, name: tuple[str, str]) -> None:
    try:
        if shard := store.recall(*name, Shard):
            store.check(shard)
    except Damaged:
        store.path(*name).delete()


def export_is_whole(run: Run) -> bool:
    exported = run.manifest("export", ExportManifest)
    shards = [*exported.shards, *exported.unopened.values()]
    return run.store.root.each(lambda shard: run.store.find(shard.kind, shard.key), shards) == shards
