"""Summarize a finished run in a few lines."""

from packline.cli.console import counted
from packline.errors import one_line
from packline.output.layout import OutputLayout
from packline.output.version import RecordCounts, Share, Version
from packline.runs.accounts.ledger import CUTS, REDACTIONS, WARNINGS
from packline.runs.outcome.result import Result
from packline.runs.run import read_manifest
from packline.storage import Place, place_of
from packline.trainers.base import Tally


def summary(result: Result) -> str:
    version = read_manifest(place_of(result.manifest), Version)
    layout, lines = version.layout, record_lines(version.records, place_of(result.rejects))
    length = layout.rows.length if layout.has_even_rows else None
    for name, split in version.splits.items():
        rows = (
            row_line(split.tally, length) if layout.profile.tokenized else _record_line(split.tally, layout)
        )
        lines.append(f"{name}: {rows}, in {counted(len(split.files), 'file')}")
        if images := split.images:
            share = f", with {images.tokens / split.tally.tokens:.1%} of the tokens" * bool(images.tokens)
            lines.append(f"  {counted(images.images, 'image')}{share}")
    lines += map(_share_line, version.mix)
    lines += [result.publication, f"Report:  {result.report}", f"Records: {result.output}"]
    alone = len(result.splits) == 1
    for name in reversed(result.splits):  # the training split last, with the lines that train on it
        lines += ["", f"Load {'them' if alone else name} with:"]
        lines += [f"    {line}" for line in version.how_to_load(result.output, name)]
    return "\n".join(map(one_line, lines))


def _record_line(tally: Tally, layout: OutputLayout) -> str:
    return f"{counted(tally.rows, 'record')}; {'' if layout.vocab_size else 'about '}{tally.tokens:,} tokens"


def _share_line(share: Share) -> str:
    asked = "" if share.token_share_asked is None else f" ({share.token_share_asked:.2%} asked)"
    tokens = f"{share.token_share_reached:.2%} of the training tokens{asked}"
    return f"Mix: {share.source} has {tokens}, in {share.passes:,.2f} passes"


def record_lines(records: RecordCounts, rejects: Place) -> list[str]:
    lines = [records.sentence]
    for title, counts, listed in [
        ("Rejected", records.rejected, rejects),
        ("Filtered", records.filtered, rejects),
        ("Redacted", records.redacted or {}, rejects.parent / REDACTIONS),
        ("Warnings", records.warnings, rejects.parent / WARNINGS),
    ]:
        if reasons := ", ".join(f"{count:,} {reason}" for reason, count in counts.items()):
            lines.append(f"{title} ({reasons}): {listed}")
    if records.truncated:
        lines.append(f"Truncated to fit ({records.truncated:,}): {rejects.parent / CUTS}")
    return lines


def row_line(tally: Tally, length: int | None) -> str:
    fill = f" of {length:,}, {tally.tokens / (tally.rows * length):.1%} full" if length else ""
    return f"{counted(tally.rows, 'row')}{fill}; {tally.tokens:,} tokens, {tally.trained_tokens:,} trained"
