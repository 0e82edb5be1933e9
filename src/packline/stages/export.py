"""Export: files and tables to examples in one Arrow schema, in shards of a bounded size."""

import logging
from dataclasses import dataclass

from packline.engines.base import Engine
from packline.errors import PacklineError
from packline.places import FileState, Place, place_of
from packline.sources.formats.base import Part
from packline.sources.formats.detect import detect
from packline.stages.export_shards import LOGIC, Exported, Exporter
from packline.stages.manifests import ExportManifest, InputFile, Origin
from packline.stages.queries import export_queries
from packline.stages.run import Run
from packline.store.files import digest

log = logging.getLogger("packline")


@dataclass(frozen=True)
class _Plan:
    place: Place
    state: FileState
    purpose: str  # under which the store remembers its shards
    remembered: list[Exported]
    tasks: list[tuple[Exporter, Part]]  # none if it is remembered


def export(run: Run, engine: Engine) -> ExportManifest:
    size = run.recipe.shards.source_size
    files = [file for file in run.job.inputs if file.source not in run.queries]
    plans = {
        file: _plan(run, file, Exporter(run.store, run.job.rules[file.source].for_file(file.name), size))
        for file in files
    }
    tables = export_queries(run, engine)
    parts = iter(engine.map("export", _export_part, [task for plan in plans.values() for task in plan.tasks]))

    exported: list[Exported] = []
    origins = []
    for number, file in enumerate(run.job.inputs):
        if plan := plans.get(file):
            found = plan.remembered + [each for _ in plan.tasks for each in next(parts)]
            _remember(run, plan, found)
        else:
            found = tables[file.source]
        if not any(each.shard.records or each.shard.notes for each in found):
            log.warning(f"{file.path} holds no record.")
        line = 1
        for each in found:
            origins.append(Origin(number, line))
            line += each.shard.lines
        exported += found
    shards = [each.shard for each in exported]
    # By key, since of two stretches with the same content, either may have found the other's shard.
    new = {each.shard.key for each in exported if each.built}
    built = sum(shard.key in new for shard in shards)
    fingerprint = digest([shard.key for shard in shards], origins)
    return ExportManifest(
        origins, fingerprint=fingerprint, shards=shards, built=built, reused=len(shards) - built
    )


def _plan(run: Run, file: InputFile, exporter: Exporter) -> _Plan:
    place, options = place_of(file.path), run.recipe.sources[file.source].file_options
    state = state_of(place)
    purpose = digest(LOGIC, place.name, options, exporter.rules_key, exporter.shard_bytes)
    if (keys := run.store.recall(state, purpose)) is not None:
        shards = [shard for key in keys if (shard := run.store.find("export", key))]
        if len(shards) == len(keys):
            return _Plan(place, state, purpose, [Exported(shard, built=False) for shard in shards], [])
    parts = detect(place, options).cut(state.size, exporter.shard_bytes)
    return _Plan(place, state, purpose, [], [(exporter, part) for part in parts])


def state_of(place: Place) -> FileState:
    if (state := place.state()) is None:
        raise PacklineError(f"{place} is gone, a broken link, or not a plain file. Restore it or remove it.")
    return state


def _remember(run: Run, plan: _Plan, found: list[Exported]) -> None:
    if plan.tasks:
        if state_of(plan.place).identity != plan.state.identity:
            raise plan.place.changed()
        run.store.remember(plan.state, plan.purpose, [each.shard.key for each in found])


def _export_part(task: tuple[Exporter, Part]) -> list[Exported]:
    exporter, part = task
    return exporter.shards_of(part.lines())
