"""Gather what a finished run's report says. It reads receipts, and only the start of any list or file."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from packline.chat.vocabulary import Vocabulary
from packline.errors import Unreadable
from packline.packing.lengths import summed
from packline.packing.samples import Samples
from packline.places import Place
from packline.report.contents import Report, ShownRow, ShownSample, SourceCounts
from packline.stages.ledger import REJECTS, Ledger
from packline.stages.manifests import PackManifest
from packline.stages.other_files import read_vocabulary
from packline.stages.read_back import Written, first_rows, places_of, reaching_the_model
from packline.stages.run import Run
from packline.store.version import Records, Share, Version

_REJECTS_FOR_A_REASON, _REJECTS_SEARCHED = 5, 10_000
_ROWS, _SAMPLES_IN_A_ROW = 3, 3
_TOKENS_AT_EACH_END = 300


def gather_report(run: Run, version: Version, stages: dict[str, dict[str, Any]], logged: list[str]) -> Report:
    limits, folder = run.manifest("pack", PackManifest).limits, run.output.version(version.fingerprint)
    ledger, lengths = Ledger(run, limits), [shard.lengths for shard in limits if shard.lengths]
    try:
        rows = list(_rows(folder, version))
    except Unreadable as error:
        rows, logged = [], [*logged, f"{error}. Check the output with `packline verify`."]
    return Report(
        name=run.recipe.name,
        started=run.job.started,
        output=str(folder),
        folder=str(run.folder),
        version=version,
        model=run.job.tokenizer.model,
        stages=stages,
        sources=[
            SourceCounts(_name(run, n), *each, n in run.job.unused) for n, each in ledger.by_source().items()
        ],
        mix=_mix(run, version),
        lengths=summed(each.whole for each in lengths),
        trained_lengths=summed(each.trained for each in lengths),
        unstopped=sum(each.unstopped for each in lengths),
        rejects=_first_rejects(run, version.records),
        rows=rows,
        logged=logged,
    )


def _name(run: Run, number: int) -> str:
    source = run.recipe.sources[number]
    return source.name or source.path or source.table or f"sources[{number}].sql"


def _mix(run: Run, version: Version) -> list[Share]:
    """A version holds no path, so it gives a source that has no name by its number."""
    names = {f"sources[{n}]": _name(run, n) for n, source in enumerate(run.recipe.sources) if not source.name}
    return [msgspec.structs.replace(each, source=names.get(each.source, each.source)) for each in version.mix]


def _first_rejects(run: Run, records: Records) -> list[dict[str, Any]]:
    counts = records.rejected | records.filtered
    wanted = {reason: min(count, _REJECTS_FOR_A_REASON) for reason, count in counts.items()}
    found = []
    with (run.folder / REJECTS).open() as lines:
        for entry in map(json.loads, islice(lines, _REJECTS_SEARCHED)):
            if wanted.get(entry["reason"]):
                wanted[entry["reason"]] -= 1
                found.append(entry)
            if not any(wanted.values()):
                break
    return found


def _rows(folder: Place, version: Version) -> Iterator[ShownRow]:
    """Of the first split."""
    name, split = next(iter(version.splits.items()))
    rows = first_rows(Written(folder, split.files[0], version.layout), _ROWS)
    vocabulary = read_vocabulary(folder, version)
    for number in range(len(rows)):
        samples = reaching_the_model(rows.slice(number, number + 1).samples, version.layout)
        # A pair's two sides belong together.
        places = islice(places_of(samples, version), _SAMPLES_IN_A_ROW + version.layout.pairs)
        shown = [_shown(samples.slice(n, n + 1), place, vocabulary) for n, place in enumerate(places)]
        yield ShownRow(name, number, shown, len(samples) - len(shown))


def _shown(sample: Samples, place: str, vocabulary: Vocabulary) -> ShownSample:
    size, ends = len(sample.ids), [slice(_TOKENS_AT_EACH_END), slice(-_TOKENS_AT_EACH_END, None)]
    parts = ends if size > 3 * _TOKENS_AT_EACH_END else [slice(None)]
    pieces = [list(vocabulary.pieces(sample, part)) for part in parts]
    return ShownSample(place, size, int(sample.trained[1:].sum()), pieces)
