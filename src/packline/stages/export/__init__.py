"""Export: turn files and tables into examples in one Arrow schema, in shards of a bounded size."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from packline.engines.base import Engine
from packline.engines.local import LocalEngine
from packline.runs.manifests import ExportManifest, InputFile, Origin
from packline.runs.run import Run
from packline.sources.files.base import FileOptions, FilePart
from packline.sources.files.detect import detect
from packline.sources.listing import state_of
from packline.sources.rules import Rules
from packline.stages.export.images import open_images
from packline.stages.export.queries import export_queries
from packline.stages.export.shards import LOGIC, Exported, Exporter, exporter_for
from packline.stages.export.tables import export_tables
from packline.storage import FileState, Place, place_of
from packline.storage.disk import DiskPlace
from packline.storage.documents import digest
from packline.store.shards import Store

log = logging.getLogger("packline")


@dataclass(frozen=True)
class _Input:
    place: Place
    state: FileState
    options: FileOptions
    exporter: Exporter
    readers: tuple[Rules, ...]  # the rules of every source that may be reading the same file

    @property
    def key(self) -> str:
        """The key under which the store remembers the shards of the file in just this state."""
        exporter, readers = self.exporter, [rules.portable() for rules in self.readers]
        file = self.state.identity, self.place.name, self.options
        return digest(LOGIC, file, readers, exporter.rules_key, exporter.shard_bytes)


class _Task(NamedTuple):
    exporter: Exporter
    readers: tuple[Rules, ...]
    part: FilePart
    size: int  # the size of the whole file
    may_cache: bool  # not on a cluster, where each machine would fetch and keep nearly every file


class _Plan(NamedTuple):
    remembered: list[Exported]
    tasks: list[_Task]  # empty if the store remembers the file's shards


def export(run: Run, engine: Engine) -> ExportManifest:
    files = [file for file in run.job.inputs if run.recipe.sources[file.source].path]
    slowest = _slowest([run.store.root, *(place_of(file.path) for file in files)])
    inputs = _inputs(run, files, slowest.each(lambda file: state_of(place_of(file.path)), files))
    run.lease.hold("inputs", [each.key for each in inputs])
    run.lease.hold("export", None)  # a key is not known until its lines have been read
    plans = slowest.each(partial(_plan, run.store, isinstance(engine, LocalEngine)), inputs)
    tables = export_queries(run, engine) | export_tables(run, engine)
    parts = iter(engine.map("export", _export_part, [task for plan in plans for task in plan.tasks]))
    found = [plan.remembered + [each for _ in plan.tasks for each in next(parts)] for plan in plans]
    read = [number for number, plan in enumerate(plans) if plan.tasks]
    slowest.each(lambda number: _remember(run.store, inputs[number], found[number]), read)

    by_file = dict(zip(files, found, strict=True))
    states = {file: each.state.identity for file, each in zip(files, inputs, strict=True)}
    by_input = [by_file[file] if file in by_file else tables[file.source] for file in run.job.inputs]
    manifest = _manifest(
        run, open_images(run, engine, by_input), [states.get(file, "") for file in run.job.inputs]
    )
    run.lease.hold("export", [shard.key for shard in (*manifest.shards, *manifest.unopened.values())])
    return manifest


def _slowest(places: list[Place]) -> Place:
    """A place in object storage, if there is one, since its `each` makes requests side by side."""
    return next((place for place in places if not isinstance(place, DiskPlace)), places[0])


def _manifest(run: Run, by_input: list[list[Exported]], states: list[str]) -> ExportManifest:
    exported: list[Exported] = []
    origins = []
    for number, (file, made) in enumerate(zip(run.job.inputs, by_input, strict=True)):
        if not any(each.shard.records or each.shard.notes for each in made):
            log.warning(f"{file.path} holds no record.")
        line = 1
        for each in made:
            origins.append(Origin(number, line))
            line += each.shard.lines
        exported += made
    shards = [each.shard for each in exported]
    # Count by key: if two stretches have the same content, either may have reused the other's new shard.
    new = {each.shard.key for each in exported if each.built}
    built = sum(shard.key in new for shard in shards)
    return ExportManifest(
        origins,
        states,
        {n: each.unopened for n, each in enumerate(exported) if each.unopened},
        fingerprint=digest([shard.identity for shard in shards], origins),
        shards=shards,
        built=built,
        reused=len(shards) - built,
        changes=sorted({each.change for each in exported if each.change})[:1],
    )


def _inputs(run: Run, files: list[InputFile], states: list[FileState]) -> list[_Input]:
    # Curate spots a line that two sources read by its shard's digest, so both must decode the same columns.
    # Only files of one size can be the same file, or copies of it.
    sources_by_size = defaultdict(set)
    for file, state in zip(files, states, strict=True):
        sources_by_size[state.size].add(file.source)
    options = [source.file_options for source in run.recipe.sources]
    for number, each in enumerate(options):
        run.depends_on(each, *(f"sources[{number}].{key}" for key in each.__struct_fields__))
    return [
        _Input(
            place_of(file.path),
            state,
            options[file.source],
            exporter_for(run, file.source, file.rules(run.job.rules[file.source])),
            tuple(run.job.rules[source] for source in sorted(sources_by_size[state.size])),
        )
        for file, state in zip(files, states, strict=True)
    ]


def _plan(store: Store, may_cache: bool, file: _Input) -> _Plan:
    if file.exporter.reuse and (keys := store.recall("inputs", file.key, list[str])) is not None:
        stored = [shard for shard in store.root.each(partial(store.find, "export"), keys) if shard]
        if len(stored) == len(keys) and not any(map(file.exporter.why_stale, stored)):
            return _Plan([Exported(shard, built=False) for shard in stored], [])
    parts = detect(file.place, file.options).cut(file.state.size, file.exporter.shard_bytes)
    return _Plan([], [_Task(file.exporter, file.readers, part, file.state.size, may_cache) for part in parts])


def _remember(store: Store, file: _Input, found: list[Exported]) -> None:
    _require_state(file.place, file.state.identity)
    if file.state.settled:
        store.remember("inputs", file.key, [each.shard.key for each in found])


def require_unchanged_inputs(run: Run) -> None:
    states = run.manifest("export", ExportManifest).states
    files = [
        (place_of(file.path), state) for file, state in zip(run.job.inputs, states, strict=True) if state
    ]
    if files:
        _slowest([place for place, _ in files]).each(lambda file: _require_state(*file), files)


def _require_state(place: Place, identity: str) -> None:
    if (state := place.state()) is None or state.identity != identity:
        raise place.changed()


def _export_part(task: _Task) -> list[Exported]:
    place = task.part.file.place
    # Only a file's size looks the same from every machine. It also reveals an executor with an old copy.
    if place.size() != task.size:
        raise place.changed()
    if task.may_cache:
        place.cache()

    def columns_used(names: Sequence[str]) -> set[str]:
        return set().union(*(rules.columns_used(names) for rules in task.readers))

    return task.exporter.shards_of(task.part.chunks(task.exporter.chunk_bytes, columns_used))
