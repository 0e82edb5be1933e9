"""Warnings about things that look wrong in a successful run. docs/output.md lists them for users."""

from collections.abc import Iterator

from packline.model.reasons import REASONING_DROPPED, TYPED_CONTROL
from packline.report.contents import Report

_FEW = 0.01
_MUCH = 0.05
_MUCH_PADDING = 0.25
_FEW_ROWS = 20  # with fewer rows, a half-empty last row is enough to distort the share of padding
_UNEVEN = 2  # a shard's load is uneven above this many times the mean

_MEANINGS = {
    TYPED_CONTROL: "spell out a control token, which was encoded as ordinary text",
    REASONING_DROPPED: "have reasoning that the chat template leaves out",
}


def warnings_about(report: Report) -> list[str]:
    return [*_about_records(report), *_about_rows(report)]


def _part(count: int, whole: int, noun: str) -> str:
    return f"{count:,} of {whole:,} {noun} ({count / whole:.1%})"


def _about_records(report: Report) -> Iterator[str]:
    records, samples = report.version.records, sum(report.trained_lengths)
    if records.truncated > _MUCH * records.kept:
        yield (
            f"Much truncation: {_part(records.truncated, records.kept, 'records')} were cut to fit a row. "
            "Raise pack.length. They are listed in truncated.jsonl."
        )
    if report.unstopped > _FEW * samples:
        cause = "Truncation cuts it off" if records.truncated else "Check chat.template and chat.stops"
        part, when = _part(report.unstopped, samples, "samples"), " before the mix" if report.mix else ""
        yield f"No trained stop token in {part}{when}, so the model may not learn to stop. {cause}."
    for source in report.accounts.sources:
        read, rejected = source.records.read, source.records.rejected
        if read and not source.records.kept and not source.is_unused:
            yield f"Nothing is kept of the {read:,} records of {source.name}. See rejects.jsonl."
        elif sum(rejected.values()) > _MUCH * read:
            yield (
                f"Many rejects: {_part(sum(rejected.values()), read, 'records')} of {source.name}, most as "
                f"{max(rejected, key=rejected.__getitem__)}. See rejects.jsonl."
            )
    for reason, count in records.warnings.items():
        if count > _FEW * records.read:
            yield f"{_part(count, records.read, 'records')} {_MEANINGS[reason]}. See warnings.jsonl."


def _about_rows(report: Report) -> Iterator[str]:
    is_unpacked_for_model = report.model.why_samples_mix and not report.version.layout.rows.packed
    for name, split in report.version.splits.items():
        tally, padding = split.tally, report.padding(name) or 0
        if padding > _MUCH_PADDING and tally.rows >= _FEW_ROWS and not is_unpacked_for_model:
            yield (
                f"Much padding: {padding:.0%} of the {name} split's rows is empty. Check pack.length, and "
                "that pack.strategy is best_fit."
            )
        text_tokens = tally.tokens - (split.images.tokens if split.images else 0)
        if report.version.layout.profile.tokenized and tally.trained_tokens < _MUCH * text_tokens:
            yield (
                f"Little is trained: {_part(tally.trained_tokens, tally.tokens, 'tokens')} in the {name} "
                "split. Check chat.train_on, and the report's first rows."
            )
        loads = [shard.ids for shard in split.embedding_shards]
        if loads and max(loads) * len(loads) > _UNEVEN * sum(loads):
            yield (
                f"Uneven embedding load: shard {loads.index(max(loads))} gets "
                f"{max(loads) * len(loads) / sum(loads):.1f} times the mean in the {name} split. Size its "
                "buffers by the report's table."
            )
