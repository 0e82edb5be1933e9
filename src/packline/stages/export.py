"""Export: files and tables to examples in one Arrow schema, in shards of a bounded size."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from packline.engines.base import Engine
from packline.errors import PacklineError
from packline.places import FileState, Place, place_of
from packline.places.disk import DiskPlace
from packline.sources.formats.base import FileOptions, Part
from packline.sources.formats.detect import detect
from packline.stages.export_shards import LOGIC, Exported, Exporter
from packline.stages.manifests import ExportManifest, InputFile, Origin
from packline.stages.queries import export_queries, exporter_for
from packline.stages.run import Run
from packline.store.files import digest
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
    part: Part
    size: int  # of the whole file


def export(run: Run, engine: Engine) -> ExportManifest:
    files = {file: None for file in run.job.inputs if run.recipe.sources[file.source].path}
    # Whichever of the inputs and the store is in object storage sets the pace.
    places = [run.store.root, *(place_of(file.path) for file in files)]
    slowest = next((place for place in places if not isinstance(place, DiskPlace)), places[0])
    inputs = dict(zip(files, slowest.each(partial(_input, run), list(files)), strict=True))
    run.lease.hold("inputs", [each.key for each in inputs.values()])
    run.lease.hold("export", None)  # a key is not known until its lines have been read
    plans = dict(zip(files, slowest.each(partial(_plan, run.store), list(inputs.values())), strict=True))
    tables = export_queries(run, engine)
    parts = iter(engine.map("export", _export_part, [task for _, tasks in plans.values() for task in tasks]))
    found = {
        file: known + [each for _ in tasks for each in next(parts)] for file, (known, tasks) in plans.items()
    }
    slowest.each(
        lambda file: _remember(run.store, inputs[file], found[file]),
        [file for file in files if plans[file][1]],
    )

    exported: list[Exported] = []
    origins = []
    for number, file in enumerate(run.job.inputs):
        made = found[file] if file in found else tables[file.source]
        if not any(each.shard.records or each.shard.notes for each in made):
            log.warning(f"{file.path} holds no record.")
        line = 1
        for each in made:
            origins.append(Origin(number, line))
            line += each.shard.lines
        exported += made
    shards = [each.shard for each in exported]
    run.lease.hold("export", [shard.key for shard in shards])
    # By key, since of two stretches with the same content, either may have found the other's shard.
    new = {each.shard.key for each in exported if each.built}
    built = sum(shard.key in new for shard in shards)
    return ExportManifest(
        origins,
        [inputs[file].state.identity if file in inputs else "" for file in run.job.inputs],
        fingerprint=digest([shard.identity for shard in shards], origins),
        shards=shards,
        built=built,
        reused=len(shards) - built,
    )


def _input(run: Run, file: InputFile) -> _Input:
    place, rules = place_of(file.path), run.job.rules[file.source].for_file(file.name)
    return _Input(
        place, state_of(place), run.recipe.sources[file.source].file_options, exporter_for(run, rules)
    )


def _plan(store: Store, file: _Input) -> tuple[list[Exported], list[_Task]]:
    """The file's shards if they are remembered, or else the tasks that read it."""
    if file.exporter.reuse and (keys := store.recall("inputs", file.key, list[str])) is not None:
        shards = [shard for shard in store.root.each(partial(store.find, "export"), keys) if shard]
        if len(shards) == len(keys):
            return [Exported(shard, built=False) for shard in shards], []
    parts = detect(file.place, file.options).cut(file.state.size, file.exporter.shard_bytes)
    return [], [_Task(file.exporter, part, file.state.size) for part in parts]


def state_of(place: Place) -> FileState:
    if (state := place.settled_state()) is None:
        raise PacklineError(f"{place} is gone, a broken link, or not a plain file. Restore it or remove it.")
    return state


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
        files[0][0].each(lambda file: _require_state(*file), files)


def _require_state(place: Place, identity: str) -> None:
    if (state := place.state()) is None or state.identity != identity:
        raise place.changed()


def _export_part(task: _Task) -> list[Exported]:
    place = task.part.content.place
    # Only the size is the same from every machine. It also shows an executor that has an old copy.
    if (state := place.state()) is None or state.size != task.size:
        raise place.changed()
    return task.exporter.shards_of(task.part.lines())
