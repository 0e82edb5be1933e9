"""One run: its frozen job, its store and the manifests committed so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from packline.curation import redaction
from packline.errors import PacklineError
from packline.model.example import Kind
from packline.model.values.json_values import map_strings
from packline.output.history.folder import Output
from packline.output.history.lease import Lease
from packline.runs.manifests import CurateManifest, ExportManifest, Job, Manifest, Origin
from packline.storage import Place, place_of
from packline.storage.documents import digest, read_json, write_json
from packline.store.shards import Shard, Store

if TYPE_CHECKING:  # workers import the stages, and have no use for pydantic
    from packline.recipe import Recipe

M = TypeVar("M")


@dataclass(frozen=True)
class Query:
    """A source that Spark reads, with its dates filled in."""

    name: str
    table: str | None
    sql: str | None = field(repr=False)
    args: dict[str, Any] | list[Any] | None = field(repr=False)
    order_by: list[str]

    @property
    def secrets(self) -> dict[str, Any]:
        """The query's named arguments, so that an error can hide any whose name suggests a secret."""
        return self.args if isinstance(self.args, dict) else {}


@dataclass(frozen=True)
class Run:
    job: Job
    recipe: "Recipe"
    store: Store
    # Keyed by source number. Queries may hold secrets and only export needs them, so they are not in the job.
    queries: dict[int, Query] = field(default_factory=dict)
    # Whether another process started the run, as under Airflow. This process then has no queries, and
    # need not see the sources.
    resumed: bool = False
    stages: Sequence[str] = ()  # those that this process runs one after another, on one engine
    # The digests of the values that the current stage has passed to `depends_on`, by setting.
    settings_used: dict[str, set[str]] = field(default_factory=dict)

    def depends_on(self, value: Any, *settings: str) -> str:
        """Return a value's digest, for a stage's keys. This is the one place where a stage names settings.

        `settings` are the recipe keys that the value comes from, or a description such as
        "the tokenizer". If the value differs in the next run, the stage says which of these settings changed.
        """
        key = digest(value)
        for name in settings:
            self.settings_used.setdefault(name, set()).update([key] if value else [])
        return key

    @property
    def kinds(self) -> set[Kind]:
        """The kinds of example that export found."""
        return {
            Kind(kind) for shard in self.manifest("export", ExportManifest).shards for kind in shard.kinds
        }

    @cached_property
    def has_images(self) -> bool:
        return any(shard.images for shard in self.manifest("export", ExportManifest).shards)

    @property
    def examples(self) -> list[Shard]:
        """The shards of examples that the stages after curate read."""
        return (
            self.manifest("curate", CurateManifest).redacted or self.manifest("export", ExportManifest).shards
        )

    def source_of(self, origin: Origin) -> int:
        return self.job.inputs[origin.input].source

    def place(self, origin: Origin, line: int) -> tuple[str, int]:
        """The file and the line that a shard's line came from."""
        number, line = origin.place(line)
        return self.job.inputs[number].path, line

    def redacted(self, data: Any) -> Any:
        """JSON data that is shown to people, without the values that `curate.redact` replaces."""
        kinds = self.recipe.curate.redact
        return map_strings(data, partial(redaction.redact_text, kinds=kinds), keys=True) if kinds else data

    @property
    def output(self) -> Output:
        return Output(place_of(self.job.output))

    @property
    def folder(self) -> Place:
        """The folder for the files that people read about this run: the rejects, report and timings."""
        return self.output.run_folder(self.job.run_id)

    @property
    def lease(self) -> Lease:
        return Lease(self.store.root / "runs" / self.job.run_id, self.folder)

    def path_of(self, stage: str) -> Place:
        return self.lease.in_store / f"{stage}.json"

    def commit(self, stage: str, manifest: Manifest | Job) -> None:
        write_json(self.path_of(stage), manifest)

    def manifest(self, stage: str, kind: type[M]) -> M:
        return read_manifest(self.path_of(stage), kind)


def read_manifest(path: Place, kind: type[M]) -> M:
    manifest = read_json(path, kind)
    if manifest is None:
        raise PacklineError(
            f"{path} is missing or damaged. Run the stages in order from export, "
            "on machines that see the same store, and before `packline gc` finds the run expired."
        )
    return manifest


def find_or_build(
    run: Run,
    kind: str,
    keys: Sequence[str],
    build: Callable[[list[int]], list[Shard]],
    *,
    stage: str,
    second_keys: Sequence[str] = (),
    is_stale: Callable[[Shard], bool] = lambda shard: False,
) -> tuple[list[Shard], int]:
    """Return each key's shard, and how many were built. `build` is given the missing keys' positions.

    A task may store its shard under its second key instead, which covers a setting that few tasks need.
    """
    run.lease.hold(kind, [*keys, *second_keys])
    positions = {key: index for index, key in enumerate(keys)}
    found: dict[str, Shard] = {}
    for names in [] if stage in run.job.rebuild else filter(None, [keys, second_keys]):
        wanted = {names[index]: key for key, index in positions.items() if key not in found}
        shards = run.store.root.each(partial(run.store.find, kind), list(wanted))
        found |= {wanted[shard.key]: shard for shard in shards if shard and not is_stale(shard)}
    built = sum(key not in found for key in keys)
    if missing := sorted(index for key, index in positions.items() if key not in found):
        found |= {keys[index]: shard for index, shard in zip(missing, build(missing), strict=True)}
    return [found[key] for key in keys], built
