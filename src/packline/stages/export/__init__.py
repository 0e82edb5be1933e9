"""Export: files and tables to examples in one Arrow schema, in shards of a bounded size."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from packline.engines.base import Engine
from packline.runs.manifests import ExportManifest, InputFile, Origin
from packline.runs.run import Run
from packline.sources.files.base import FileOptions, FilePart
from packline.sources.files.detect import detect
from packline.sources.listing import state_of
from packline.stages.export.queries import export_queries
from packline.stages.export.shards import LOGIC, Exported, Exporter, exporter_for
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

    @property
    def key(self) -> str:
        """Under which the store remembers the shards of the file in just this state."""
        exporter = self.exporter
        return digest(
            LOGIC,
            self.state.identity,
            self.place.name,
            self.options,
            exporter.rules_key,
            exporter.shard_bytes,
        )


class _Task(NamedTuple):
    exporter: Exporter
    part: FilePart
    size: int  # of the whole file


class _Plan(NamedTuple):
    remembered: list[Exported]
    tasks: list[_Task]  # none if the file is remembered


def export(run: Run, engine: Engine) -> ExportManifest:
    files = [file for file in run.job.inputs if run.recipe.sources[file.source].path]
    slowest = _slowest([run.store.root, *(place_of(file.path) for file in files)])
    inputs = slowest.each(partial(_input, run), files)
    run.lease.hold("inputs", [each.key for each in inputs])
    run.lease.hold("export", None)  # a key is not known until its lines have been read
    plans = slowest.each(partial(_plan, run.store), inputs)
    tables = export_queries(run, engine)
    parts = iter(engine.map("export", _export_part, [task for plan in plans for task in plan.tasks]))
    found = [plan.remembered + [each for _ in plan.tasks for each in next(parts)] for plan in plans]
    read = [number for number, plan in enumerate(plans) if plan.tasks]
    slowest.each(lambda number: _remember(run.store, inputs[number], found[number]), read)

    by_file = dict(zip(files, found, strict=True))
    states = {file: each.state.identity for file, each in zip(files, inputs, strict=True)}
    manifest = _manifest(
        run,
        [by_file[file] if file in by_file else tables[file.source] for file in run.job.inputs],
        [states.get(file, "") for file in run.job.inputs],
    )
    run.lease.hold("export", [shard.key for shard in manifest.shards])
    return manifest


def _slowest(places: list[Place]) -> Place:
    """If any is in object storage, requests are made side by side."""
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
    # By key, since of two stretches with the same content, either may have found the other's shard.
    new = {each.shard.key for each in exported if each.built}
    built = sum(shard.key in new for shard in shards)
    return ExportManifest(
        origins,
        states,
        fingerprint=digest([shard.identity for shard in shards], origins),
        shards=shards,
        built=built,
        reused=len(shards) - built,
        changes=sorted({each.change for each in exported if each.change})[:1],
    )


def _input(run: Run, file: InputFile) -> _Input:
    place, rules = place_of(file.path), file.rules(run.job.rules[file.source])
    return _Input(
        place, state_of(place), run.recipe.sources[file.source].file_options, exporter_for(run, rules)
    )


def _plan(store: Store, file: _Input) -> _Plan:
    if file.exporter.reuse and (keys := store.recall("inputs", file.key, list[str])) is not None:
        shards = [shard for shard in store.root.each(partial(store.find, "export"), keys) if shard]
        if len(shards) == len(keys) and not any(map(file.exporter.change_in, shards)):
            return _Plan([Exported(shard, built=False) for shard in shards], [])
    parts = detect(file.place, file.options).cut(file.state.size, file.exporter.shard_bytes)
    return _Plan([], [_Task(file.exporter, part, file.state.size) for part in parts])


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
    place = task.part.content.place
    # Only the size is the same from every machine. It also shows an executor that has an old copy.
    if (state := place.state()) is None or state.size != task.size:
        raise place.changed()
    return task.exporter.shards_of(task.part.lines())
