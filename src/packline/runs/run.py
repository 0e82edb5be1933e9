"""One run: its frozen job, its store and the manifests committed so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from packline.errors import PacklineError
from packline.output.folder import Output
from packline.output.lease import Lease
from packline.runs.manifests import Job, Manifest
from packline.storage import Place, place_of
from packline.storage.documents import read_json, write_json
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
        """The arguments by name, so that an error can hide those that are named like a secret."""
        return self.args if isinstance(self.args, dict) else {}


@dataclass(frozen=True)
class Run:
    job: Job
    recipe: "Recipe"
    store: Store
    # By source. They may hold secrets and only export needs them, so they are not part of the job.
    queries: dict[int, Query] = field(default_factory=dict)
    # Picked up by another process, as under Airflow. That has no queries, and need not see the sources.
    resumed: bool = False

    @property
    def output(self) -> Output:
        return Output(place_of(self.job.output))

    @property
    def folder(self) -> Place:
        """For what belongs to this run alone and is meant for people: rejects, report and timings."""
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
    run: Run, kind: str, keys: Sequence[str], build: Callable[[list[int]], list[Shard]], *, stage: str
) -> tuple[list[Shard], int]:
    """The shard of each key, and how many were built. `build` gets the positions of those missing."""
    run.lease.hold(kind, keys)
    positions = {key: index for index, key in enumerate(keys)}
    wanted = [] if stage in run.job.rebuild else list(positions)
    found = {
        shard.key: shard for shard in run.store.root.each(partial(run.store.find, kind), wanted) if shard
    }
    built = sum(key not in found for key in keys)
    if missing := sorted(index for key, index in positions.items() if key not in found):
        found |= {shard.key: shard for shard in build(missing)}
    return [found[key] for key in keys], built
