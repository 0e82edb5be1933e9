"""What an operator returns. It goes into Airflow's database as an XCom, so it has to stay small."""

import json
from typing import Any

from packline.runs.manifests import Manifest, WriteManifest
from packline.runs.run import Run

_MOST_BYTES = 44_000  # the limit on the JSON text, safely under 48 KB
_LIST_BYTES = 16_000  # the limit on a list. The manifests have the complete lists
_WHY_CHARACTERS = 200


def handoff_of(run: Run, stage: str, manifest: Manifest) -> dict[str, Any]:
    if stage in ("write", "verify"):
        folder, files = run.output.version(manifest.fingerprint), run.manifest("write", WriteManifest).files
        shards = [(folder / each.file.name, each.file.size, each.tally.samples) for each in files]
    else:
        shards = [(run.store.files(each)[0], each.size, each.records) for each in manifest.shards]
    return {
        "stage": stage,
        "run_id": run.job.run_id,
        "manifest": str(run.path_of(stage)),
        "fingerprint": manifest.fingerprint,
        "counts": {
            "shards": len(shards),
            "records": sum(records for *_, records in shards),
            "built": manifest.built,
            "reused": manifest.reused,
        },
        "shards": [{"uri": str(place), "bytes": size, "records": records} for place, size, records in shards],
    }


def cut_to_fit(handoff: dict[str, Any]) -> dict[str, Any]:
    """Shorten the handoff to fit an XCom. The shard list and the file lists each get half the spare room."""
    for stage in handoff.get("stages", {}).values():
        stage["why"] = stage["why"][:_WHY_CHARACTERS]
    splits = list(handoff.get("splits", {}).values())
    shards, files = handoff.pop("shards"), [split.pop("files") for split in splits]
    room = min(_LIST_BYTES, (_MOST_BYTES - len(json.dumps(handoff))) // 2)
    for split, own in zip(splits, files, strict=True):
        split["files"] = _first(own, room // len(splits))
    return handoff | {"shards": _first(shards, room)}


def _first(items: list[Any], most_bytes: int) -> list[Any]:
    for count, item in enumerate(items):
        most_bytes -= len(json.dumps(item)) + 2
        if most_bytes < 0:
            return items[:count]
    return items
