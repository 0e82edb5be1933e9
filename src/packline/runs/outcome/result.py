"""What a run tells its caller at its end, and leaves in its folder."""

import html
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from packline.errors import PacklineError
from packline.output.history.folder import SUMMARY
from packline.output.version import MANIFEST, Version
from packline.report import REPORT
from packline.report.page import render_failure, render_report
from packline.report.sanity_checks import warnings_about
from packline.runs.accounts.ledger import REJECTS
from packline.runs.manifests import Manifest, VerifyManifest
from packline.runs.outcome.report_contents import gather_failure, gather_report
from packline.runs.run import Run, read_manifest
from packline.storage import place_of
from packline.storage.documents import write_json

log = logging.getLogger("packline")


@dataclass(frozen=True)
class Result:
    """The fields of `packline run --json`. Paths are absolute, or URIs."""

    name: str
    fingerprint: str
    output: str
    manifest: str
    rejects: str
    report: str
    is_latest: bool
    publication: str
    splits: dict[str, dict[str, Any]]
    records: dict[str, Any]
    stages: dict[str, dict[str, Any]]

    def _repr_html_(self) -> str | None:
        """Show the report in a notebook. The frame keeps the report's styles and the notebook's apart."""
        try:
            page = place_of(self.report).read_bytes().decode()
        except (OSError, PacklineError):  # gc may have deleted it, and then the notebook shows the fields
            return None
        # Otherwise a link to a section would load the notebook's own address in the frame.
        page = page.replace("<meta", '<base href="about:srcdoc"><meta', 1)
        style = "width: 100%; height: 720px; border: 0; resize: vertical"
        return (
            f'<iframe sandbox title="packline report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
        )


def finish(run: Run, stage_names: list[str], owner: str = "") -> Result:
    """Sum up a run whose stages have all committed, and write its report. `owner` is its DAG run."""
    stages = {name: run.manifest(name, Manifest) for name in stage_names}
    folder = run.output.version(stages[stage_names[-1]].fingerprint)
    version = read_manifest(folder / MANIFEST, Version)
    publication = run.manifest("verify", VerifyManifest).publication
    result = Result(
        name=run.recipe.name,
        fingerprint=version.fingerprint,
        output=str(folder),
        manifest=str(folder / MANIFEST),
        rejects=str(run.folder / REJECTS),
        report=str(run.folder / REPORT),
        is_latest=publication.latest == version.fingerprint,
        publication=publication.sentence(version.fingerprint),
        splits={
            name: {"files": [str(folder / each.file.name) for each in split.files]}
            | msgspec.structs.asdict(split.tally)
            for name, split in version.splits.items()
        },
        records=msgspec.to_builtins(version.records),
        stages={
            name: {
                "built": each.built,
                "reused": each.reused,
                "seconds": each.seconds,
                "why": each.rebuild_reason,
            }
            for name, each in stages.items()
        },
    )
    write_json(run.folder / SUMMARY, asdict(result) | {"started": run.job.started, "inputs": run.job.inputs})
    logged = run.job.warnings + [warning for each in stages.values() for warning in each.warnings]
    report = gather_report(run, version, publication, result.stages, list(dict.fromkeys(logged)))
    (run.folder / REPORT).write_bytes(render_report(report, owner))
    run.lease.update(ended=True, files=[])
    for doubt in warnings_about(report):
        log.warning(doubt)
    return result


def write_failure(run: Run, stage: str, lines: Sequence[str], owner: str) -> str:
    """Write the report of a failed run, and return its location."""
    (run.folder / REPORT).write_bytes(render_failure(gather_failure(run, stage, lines), owner))
    return str(run.folder / REPORT)
