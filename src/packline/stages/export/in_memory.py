"""The sources that are in memory: `data`. Each task carries its own rows to a worker."""

from functools import partial

from packline.engines.base import Engine
from packline.runs.run import Run
from packline.sources.in_memory import TablePart
from packline.stages.export.shards import Exported, Exporter, exporter_for


def export_data(run: Run, engine: Engine) -> dict[int, list[Exported]]:
    """Export each source that has `data`. Returns the shards, keyed by source number."""
    exported = {}
    for number, source in enumerate(run.recipe.sources):
        if source.data is not None:
            exporter = exporter_for(run, number, run.job.rules[number])
            parts = TablePart(source.data).cut(exporter.shard_bytes)
            found = engine.map("export", partial(_export_part, exporter, len(parts) == 1), parts)
            exported[number] = [each for part in found for each in part]
    return exported


def _export_part(exporter: Exporter, is_whole: bool, part: TablePart) -> list[Exported]:
    return exporter.shards_of(part.chunks(exporter.chunk_bytes), is_whole=is_whole)
