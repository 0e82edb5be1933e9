"""Gather the contents of a run's report, from receipts and from only the start of any list or row file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from packline.chat.vocabulary import Vocabulary
from packline.errors import PacklineError, Unreadable
from packline.model.reasons import TRUNCATED
from packline.model.rows import Rows
from packline.model.sample_images import SampleImages
from packline.model.samples import Samples
from packline.model.values.arrays import ranges
from packline.output.history.publishing import Publication
from packline.output.images import ImageList
from packline.output.read_back import WrittenFile, places_of, reaching_the_model, rows_from
from packline.output.search.diff import OpenedVersion, compare, compare_records, has_content_hashes
from packline.output.search.difference import Change, Difference
from packline.output.version import Share, Version, read_version
from packline.output.vocabulary_file import read_vocabulary
from packline.packing.lengths import summed
from packline.report.contents import Accounts, Failure, Report, ShownRow, ShownSample, SourceCounts
from packline.runs.accounts.ledger import COUNTS, CUTS, REJECTS, WARNINGS, Counts, Ledger
from packline.runs.manifests import PackManifest
from packline.runs.outcome.filtered_records import first_filtered
from packline.runs.run import Run
from packline.storage import Place
from packline.storage.documents import read_json

_LISTED_FOR_A_REASON, _LINES_SEARCHED = 5, 10_000
_ROWS, _SAMPLES_IN_A_ROW = 3, 3
_TOKENS_AT_EACH_END = 300
_MOST_SAMPLES_COMPARED = 2_000_000  # a comparison holds every sample's hash in memory


def gather_report(
    run: Run, version: Version, publication: Publication, stages: dict[str, dict[str, Any]], logged: list[str]
) -> Report:
    limits, folder = run.manifest("pack", PackManifest).limits, run.output.version(version.fingerprint)
    ledger, lengths = Ledger(run, limits), [shard.lengths for shard in limits if shard.lengths]
    try:
        rows = list(_rows(folder, version, ledger))
    except Unreadable as error:
        rows, logged = [], [*logged, f"{error}. Check the output with `packline verify`."]
    return Report(
        name=run.recipe.name,
        started=run.job.started,
        root=run.job.output,
        output=str(folder),
        version=version,
        publication=publication,
        form=run.job.trigger.form,
        difference=_difference(run, OpenedVersion(folder, version), publication.previous),
        model=run.job.tokenizer.model.with_images if version.images else run.job.tokenizer.model,
        stages=stages,
        accounts=_accounts(run, ledger.counts()),
        mix=_mix(run, version),
        lengths=summed(each.whole for each in lengths),
        trained_lengths=summed(each.trained for each in lengths),
        unstopped=sum(each.unstopped for each in lengths),
        split_records=sum(each.split for each in lengths),
        added_tokens=sum(each.added for each in lengths),
        rows=rows,
        logged=logged,
    )


def gather_failure(run: Run, stage: str, lines: Sequence[str]) -> Failure:
    counts, latest = read_json(run.path_of(COUNTS), Counts), run.output.latest()
    return Failure(
        name=run.recipe.name,
        stage=stage,
        lines=list(lines),
        started=run.job.started,
        latest=str(run.output.version(latest.fingerprint)) if latest else "",
        accounts=_accounts(run, counts) if counts and counts.records.read else None,
    )


def _difference(run: Run, new: OpenedVersion, previous: str) -> Difference | None:
    if previous in ("", new.version.fingerprint):
        return None
    with suppress(PacklineError, OSError):  # gc may have deleted the old version, which is not an error
        old = OpenedVersion(folder := run.output.version(previous), read_version(folder))
        samples = max(
            sum(split.tally.samples for split in each.version.splits.values()) for each in (old, new)
        )
        is_quick = samples <= _MOST_SAMPLES_COMPARED and has_content_hashes(old)
        # The old version may have what this run was to leave out or to redact, so none of its text is shown.
        records = compare_records(old, new, _LISTED_FOR_A_REASON, quotes_old=False) if is_quick else None
        difference = compare(old, new, records)
        settings = {
            key: Change(run.redacted(each.old), each.new) for key, each in difference.settings.items()
        }
        return msgspec.structs.replace(difference, settings=settings)
    return None


def _accounts(run: Run, counts: Counts) -> Accounts:
    records, filters = counts.records, {each.name for each in run.job.filters}
    others = {reason: count for reason, count in records.filtered.items() if reason not in filters}
    return Accounts(
        folder=str(run.folder),
        records=records,
        sources=[
            SourceCounts(_name(run, n), *each, n in run.job.unused, counts.unused[n])
            for n, each in enumerate(counts.sources)
        ],
        filtered=first_filtered(run, _LISTED_FOR_A_REASON) if others != records.filtered else [],
        rejects=_first_entries(run.folder / REJECTS, records.rejected | others),
        cuts=_first_entries(run.folder / CUTS, {TRUNCATED: records.truncated}),
        warnings=_first_entries(run.folder / WARNINGS, records.warnings),
    )


def _name(run: Run, number: int) -> str:
    source = run.recipe.sources[number]
    return (
        source.name or source.path or source.table or f"sources[{number}].{'sql' if source.sql else 'data'}"
    )


def _mix(run: Run, version: Version) -> list[Share]:
    """The version's mix, with each unnamed source shown by its path or table instead of its number."""
    names = {f"sources[{n}]": _name(run, n) for n, source in enumerate(run.recipe.sources) if not source.name}
    return [msgspec.structs.replace(each, source=names.get(each.source, each.source)) for each in version.mix]


def _first_entries(listed: Place, counts: Mapping[str, int]) -> list[dict[str, Any]]:
    """The first few entries in the file `listed` for each reason in `counts`."""
    wanted = {reason: min(count, _LISTED_FOR_A_REASON) for reason, count in counts.items()}
    found: list[dict[str, Any]] = []
    if not any(wanted.values()):
        return found
    with listed.open() as lines:
        for entry in map(json.loads, islice(lines, _LINES_SEARCHED)):
            if wanted.get(entry["reason"]):
                wanted[entry["reason"]] -= 1
                found.append(entry)
            if not any(wanted.values()):
                break
    return found


def _rows(folder: Place, version: Version, ledger: Ledger) -> Iterator[ShownRow]:
    """Yield the first few rows of the first split, as the report shows them."""
    name, split = next(iter(version.splits.items()))
    rows = rows_from(WrittenFile(folder, split.files[0], version.layout), 0, _ROWS)
    vocabulary = read_vocabulary(folder, version)
    if version.images:
        rows = Rows(ImageList(folder, version.images).labelled(rows.samples), rows.numbers)
    for number in range(len(rows)):
        samples = reaching_the_model(rows.slice(number, number + 1).samples, version.layout)
        # A pair's two sides belong together.
        places = places_of(samples, version)[: _SAMPLES_IN_A_ROW + version.layout.pairs]
        shown = [_shown(samples.slice(n, n + 1), place, vocabulary, ledger) for n, place in enumerate(places)]
        yield ShownRow(name, number, shown, len(samples) - len(shown))


def _shown(sample: Samples, place: str, vocabulary: Vocabulary, ledger: Ledger) -> ShownSample:
    is_record = "json" in sample.per_sample
    images, size = SampleImages.of(sample), len(sample["json"][0] if is_record else sample.ids)
    # An image is shown as one short label, so only the tokens of text count towards the cut.
    texts = np.delete(np.arange(size), ranges(images.starts, images.ends - images.starts))
    parts = [slice(None)]
    if len(texts) > 3 * _TOKENS_AT_EACH_END:
        parts = [slice(texts[_TOKENS_AT_EACH_END]), slice(texts[-_TOKENS_AT_EACH_END], None)]
    pieces = [list(vocabulary.pieces(sample, part)) for part in parts]
    is_cut = ledger.is_cut(int(sample["input"][0]), int(sample["line"][0]))
    return ShownSample(
        place, int(sample.lengths[0]), 0 if is_record else int(sample.trained[1:].sum()), pieces, is_cut
    )
