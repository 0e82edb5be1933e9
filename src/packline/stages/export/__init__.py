"""Export: turn files and tables into examples in one Arrow schema, in shards of a bounded size."""

import logging
from collections.abc import Mapping

from packline.engines.base import Engine
from packline.runs.manifests import ExportManifest, Origin
from packline.runs.run import Run
from packline.stages.export.files import export_files
from packline.stages.export.images import open_images
from packline.stages.export.in_memory import export_data
from packline.stages.export.queries import export_queries
from packline.stages.export.shards import Exported, NextStage
from packline.storage.documents import digest

log = logging.getLogger("packline")


def export(run: Run, engine: Engine, next_stages: Mapping[int, NextStage]) -> ExportManifest:
    """`next_stages` has, by source number, the work that a task goes on to do with each new shard."""
    run.lease.hold("export", None)  # a key is not known until its lines have been read
    tables = export_queries(run, engine) | export_data(run, engine)
    exported, states = export_files(run, engine, next_stages)
    for number, file in enumerate(run.job.inputs):
        exported += [each._replace(file=number) for each in tables.get(file.source, [])]
    exported = open_images(run, engine, sorted(exported, key=lambda each: each.file))
    _warn_of_empty_inputs(run, exported)

    shards, origins = [each.shard for each in exported], _origins(exported)
    unopened = {n: each.unopened for n, each in enumerate(exported) if each.unopened}
    run.lease.hold("export", [shard.key for shard in (*shards, *unopened.values())])
    # Count by key: if two stretches have the same content, either may have reused the other's new shard.
    new = {each.shard.key for each in exported if each.built}
    built = sum(shard.key in new for shard in shards)
    return ExportManifest(
        origins,
        [states.get(number, "") for number in range(len(run.job.inputs))],
        unopened,
        [n for n, each in enumerate(exported) if each.tokenized],
        fingerprint=digest([shard.identity for shard in shards], origins),
        shards=shards,
        built=built,
        reused=len(shards) - built,
        changes=sorted({each.change for each in exported if each.change})[:1],
    )


def _origins(exported: list[Exported]) -> list[Origin]:
    origins: list[Origin] = []
    line = 1
    for each in exported:
        line = line if origins and origins[-1].input == each.file else 1
        origins.append(Origin(each.file, line, each.shard.file_starts))
        line += each.shard.lines
    return origins


def _warn_of_empty_inputs(run: Run, exported: list[Exported]) -> None:
    filled = {
        number
        for each in exported
        for number, part in enumerate(each.shard.parts, each.file)
        if part.has_record
    }
    for number, file in enumerate(run.job.inputs):
        if number not in filled:
            log.warning(f"{file.path} holds no record.")
