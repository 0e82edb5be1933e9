"""Lines of JSON to shards of examples. A shard's key is the hash of the very lines that it was made from."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from packline.model.samples import Kind
from packline.runs.run import Run
from packline.sizes import stretches
from packline.sources.files.base import Line
from packline.sources.rules import RecordReader, Rules
from packline.sources.transform import tracker_of
from packline.stages.tables import EXAMPLES
from packline.stages.tokenize.encoding import read_examples
from packline.storage.documents import digest
from packline.store.shards import Shard, Store

LOGIC = 5

_BATCH_BYTES = 2 << 20


class Exported(NamedTuple):
    shard: Shard
    built: bool
    change: str = ""  # in a transform's dependencies, if that is why it was built


class Exporter:
    def __init__(self, store: Store, rules: Rules, shard_bytes: int, *, reuse: bool) -> None:
        self._store, self._rules, self.reuse = store, rules, reuse
        self.rules_key, self.shard_bytes = digest(rules.portable()), shard_bytes

    def shards_of(self, lines: Iterable[Line]) -> list[Exported]:
        return [self._shard(stretch) for stretch in stretches(lines, self.shard_bytes)]

    def change_in(self, shard: Shard) -> str:
        """Why a stored shard is stale, or nothing if it isn't."""
        transform = self._rules.transform
        return tracker_of(transform).change_in(shard.dependencies) if transform else ""

    def _shard(self, lines: list[Line]) -> Exported:
        lines_digest = digest(lines)
        key = digest("export", LOGIC, self.rules_key, lines_digest)
        stored = self._store.find("export", key) if self.reuse else None
        change = self.change_in(stored) if stored else ""
        if stored and not change:
            return Exported(stored, built=False)
        transform = self._rules.transform
        reader, first, outcome = RecordReader(self._rules), 0, ""
        kinds: Counter[int] = Counter()
        held_out: Counter[str] = Counter()
        with self._store.writer("export", key, EXAMPLES) as writer:
            for some in stretches(lines, _BATCH_BYTES):
                batch = read_examples(some, first, reader, writer.note)
                writer.write(batch)
                kinds.update(batch["kind"].to_numpy().tolist())
                splits = batch["split"].filter(batch["kind"].to_numpy() != Kind.REJECTED)
                held_out.update(splits.drop_null().to_pylist())
                first += len(some)
                # The later stages go by what the transform made, whatever that depended on.
                if transform:
                    outcome = digest(outcome, batch.to_pydict(), dict(writer.reasons))
            records = kinds.total() - kinds[Kind.REJECTED]
            shard = writer.commit(
                records,
                lines=len(lines),
                kinds=kinds,
                columns=reader.seen,
                outcome=outcome,
                held_out=held_out,
                lines_digest=lines_digest,
                dependencies=tracker_of(transform).dependencies() if transform else (),
            )
        return Exported(shard, built=True, change=change)


def exporter_for(run: Run, rules: Rules) -> Exporter:
    return Exporter(run.store, rules, run.recipe.shards.source_size, reuse="export" not in run.job.rebuild)
