"""A finished run in a few lines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packline.records import FORMATS
from packline.stages.ledger import CUTS, WARNINGS
from packline.stages.manifests import Version
from packline.stages.result import Result
from packline.stages.run import read_manifest


def summary(result: Result) -> str:
    settings = read_manifest(Path(result.manifest), Version).settings
    lines = record_lines(result.records, Path(result.rejects))
    for name, split in result.splits.items():
        files = len(split["files"])
        lines.append(
            f"{name}: {row_line(split, settings['pack']['length'])}, in {files:,} file{'s' * (files > 1)}"
        )
    lines += [f"Report:  {result.report}", f"Records: {result.output}", "", "Load them with:"]
    for name in result.splits:
        lines += [
            f"    {line}" for line in FORMATS[settings["output"]["format"]].how_to_load(result.output, name)
        ]
    return "\n".join(lines)


def record_lines(records: Mapping[str, Any], rejects: Path) -> list[str]:
    rejected = sum(records["rejected"].values())
    lines = [f"Read {records['read']:,} records: {records['kept']:,} kept, {rejected:,} rejected."]
    if rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in records["rejected"].items())
        lines.append(f"Rejected ({reasons}): {rejects}")
    if records["truncated"]:
        lines.append(f"Truncated to fit ({records['truncated']:,}): {rejects.with_name(CUTS)}")
    if records["warnings"]:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in records["warnings"].items())
        lines.append(f"Warnings ({reasons}): {rejects.with_name(WARNINGS)}")
    return lines


def row_line(tally: Mapping[str, Any], length: int) -> str:
    return (
        f"{tally['rows']:,} rows of {length:,}, {tally['tokens'] / (tally['rows'] * length):.1%} full; "
        f"{tally['tokens']:,} tokens, {tally['trained_tokens']:,} trained"
    )
