"""A finished run in a few lines."""

from collections.abc import Mapping
from typing import Any

from packline.places import Place, place_of
from packline.records import FORMATS
from packline.stages.ledger import CUTS, WARNINGS
from packline.stages.manifests import Version
from packline.stages.result import Result
from packline.stages.run import read_manifest


def summary(result: Result) -> str:
    settings = read_manifest(place_of(result.manifest), Version).settings
    lines = record_lines(result.records, place_of(result.rejects))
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


def record_lines(records: Mapping[str, Any], rejects: Place) -> list[str]:
    rejected, filtered = (sum(records[fate].values()) for fate in ("rejected", "filtered"))
    fates = f"{records['kept']:,} kept, {rejected:,} rejected" + f", {filtered:,} filtered" * bool(filtered)
    lines = [f"Read {records['read']:,} records: {fates}."]
    lists = {"rejected": rejects, "filtered": rejects, "warnings": rejects.parent / WARNINGS}
    for fate, listed in lists.items():
        if reasons := ", ".join(f"{count:,} {reason}" for reason, count in records[fate].items()):
            lines.append(f"{fate.title()} ({reasons}): {listed}")
    if records["truncated"]:
        lines.append(f"Truncated to fit ({records['truncated']:,}): {rejects.parent / CUTS}")
    return lines


def row_line(tally: Mapping[str, Any], length: int) -> str:
    return (
        f"{tally['rows']:,} rows of {length:,}, {tally['tokens'] / (tally['rows'] * length):.1%} full; "
        f"{tally['tokens']:,} tokens, {tally['trained_tokens']:,} trained"
    )
