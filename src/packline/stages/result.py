"""What a finished run tells its caller, and leaves in its folder."""

import json
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import msgspec

from packline.report.page import render_report
from packline.stages.ledger import REJECTS
from packline.stages.manifests import Manifest
from packline.stages.run import Run, read_manifest
from packline.store.files import write_json
from packline.store.output import MANIFEST
from packline.store.version import Version

REPORT, SUMMARY = "report.html", "run.json"


@dataclass(frozen=True)
class Result:
    """The fields of `packline run --json`. Paths are absolute, or URIs."""

    name: str
    fingerprint: str
    output: str
    manifest: str
    rejects: str
    report: str
    splits: dict[str, dict[str, Any]]
    records: dict[str, Any]
    stages: dict[str, dict[str, Any]]


def finish(run: Run, stage_names: list[str]) -> Result:
    """Sum up a run whose stages have all committed, and write its report."""
    stages = {name: run.manifest(name, Manifest) for name in stage_names}
    folder = run.output.version(stages[stage_names[-1]].fingerprint)
    version = read_manifest(folder / MANIFEST, Version)
    result = Result(
        name=run.recipe.name,
        fingerprint=version.fingerprint,
        output=str(folder),
        manifest=str(folder / MANIFEST),
        rejects=str(run.folder / REJECTS),
        report=str(run.folder / REPORT),
        splits={
            name: {"files": [str(folder / each.file.name) for each in split.files]}
            | msgspec.structs.asdict(split.tally)
            for name, split in version.splits.items()
        },
        records=msgspec.structs.asdict(version.records),
        stages={
            name: {"built": each.built, "reused": each.reused, "seconds": each.seconds, "why": each.why}
            for name, each in stages.items()
        },
    )
    write_json(run.folder / SUMMARY, asdict(result) | {"started": run.job.started, "inputs": run.job.inputs})
    with (run.folder / REJECTS).open() as rejects:
        first_rejects = [json.loads(line) for line in islice(rejects, 20)]
    page = render_report(asdict(result), version, first_rejects)
    (run.folder / REPORT).write_bytes(page.encode(errors="backslashreplace"))
    run.lease.update(ended=True, files=[])
    return result
