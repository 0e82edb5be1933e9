"""Account for every record: count them, list those left out or cut, and fail a run that lost too many."""

import heapq
import json
import logging
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import msgspec

from packline.errors import PacklineError
from packline.model.reasons import (
    CONTAMINATED,
    DUPLICATE,
    FILTERS,
    IN_HELD_OUT,
    NO_SPLIT_KEY,
    NOT_DRAWN,
    NOTHING_TO_TRAIN,
    REASONING_DROPPED,
    TOO_LONG,
    TRUNCATED,
    TYPED_CONTROL,
)
from packline.model.splits import TRAIN
from packline.output.version import RecordCounts
from packline.runs.manifests import ExportManifest, Manifest
from packline.runs.match_messages import Matches
from packline.runs.run import Run
from packline.storage.documents import write_json
from packline.store.shards import Shard

log = logging.getLogger("packline")

REJECTS = "rejects.jsonl"
CUTS = "truncated.jsonl"
WARNINGS = "warnings.jsonl"
COUNTS = "counts"  # a file beside the run's manifests. The report of a failure reads it

# A note for any other reason is a reject, or is listed with them.
_LISTS = {TRUNCATED: CUTS, REASONING_DROPPED: WARNINGS, TYPED_CONTROL: WARNINGS}

_REMEDIES = {
    TOO_LONG: "raise pack.length or set pack.overflow to truncate",
    NOTHING_TO_TRAIN: "raise pack.length or fix those records",
    "not_a_chat": "tell packline what those records hold",
    "bad_encoding": "set the source's `encoding`, or fix those records",
    NO_SPLIT_KEY: "check curate.split_by, or give a source without that column a `split`",
    "transform_failed": "fix the transform",
    "template_refused": "set chat.template to one that takes these chats",
    "template_dropped": "set chat.template to one that takes these chats",
}

# A record that is left out for one of these reasons is filtered. Each has the setting that asked for it.
_FILTERS = dict.fromkeys(FILTERS, "the source's `where` and `transform`") | {
    CONTAMINATED: "curate.decontaminate",
    DUPLICATE: "curate.dedup",
    IN_HELD_OUT: "the held-out sources, which have the same prompts",
    NOT_DRAWN: "the sources' `repeat`, or pack.mix",
}


class Counts(msgspec.Struct):
    records: RecordCounts
    sources: list[tuple[RecordCounts, int]]  # each with the tokens that are kept of it


def is_reject(reason: str) -> bool:
    return reason not in _LISTS and reason not in _FILTERS


def _count(shards: list[tuple[Shard, ...]]) -> RecordCounts:
    """Each export shard comes with those made from it. The last one counts what is kept."""
    reasons: Counter[str] = Counter()
    for stages in shards:
        for shard in stages:
            reasons.update(shard.notes)
    truncated = reasons.pop(TRUNCATED, 0)
    warnings = {reason: count for reason in _LISTS if (count := reasons.pop(reason, 0))}
    read = sum(exported.records + sum(exported.notes.values()) for exported, *_ in shards)
    kept = sum(last.records for *_, last in shards)
    assert read == kept + reasons.total()
    filtered = {reason: count for reason in _FILTERS if (count := reasons.pop(reason, 0))}
    return RecordCounts(read, kept, dict(sorted(reasons.items())), filtered, truncated, warnings)


class Ledger:
    def __init__(self, run: Run, limits: list[Shard], *, after: str = "pack") -> None:
        self._run, self._is_final = run, after == "pack"
        exported = run.manifest("export", ExportManifest)
        self._origins = exported.origins
        masks = [] if after == "export" else run.manifest("curate", Manifest).shards
        noted = [exported.shards, masks, limits]
        self._shards = list(zip(*filter(None, noted), strict=True))  # there may be no masks
        self.records = _count(self._shards)

    @classmethod
    def before_pack(cls, run: Run, after: str) -> "Ledger":
        """The ledger after export, curate or tokenize. A run that fails its check would fail pack's too."""
        tokens = run.manifest("tokenize", Manifest).shards if after == "tokenize" else []
        if tokens and (masks := run.manifest("curate", Manifest).shards):
            tokens = [_without_masked(run, *each) for each in zip(tokens, masks, strict=True)]
        return cls(run, tokens, after=after)

    def counts(self) -> Counts:
        return Counts(self.records, list(self.by_source().values()))

    def is_cut(self, input_number: int, line: int) -> bool:
        found = bisect_right(self._origins, (input_number, line), key=msgspec.structs.astuple) - 1
        limits, line = self._shards[found][-1], line - self._origins[found].first_line
        notes = self._run.store.notes(limits) if TRUNCATED in limits.notes else []
        return any(note.line == line and note.reason == TRUNCATED for note in notes)

    def by_source(self) -> dict[int, tuple[RecordCounts, int]]:
        """The counts of each source, and the tokens that are kept of it."""
        own: dict[int, list[tuple[Shard, ...]]] = {n: [] for n in range(len(self._run.recipe.sources))}
        for origin, stages in zip(self._origins, self._shards, strict=True):
            own[self._run.job.inputs[origin.input].source].append(stages)
        return {n: (_count(shards), sum(each[-1].tokens for each in shards)) for n, shards in own.items()}

    def entries(self, source: int | None = None) -> Iterator[dict[str, Any]]:
        """Each record that was left out, cut or warned of, in input order."""
        matches = Matches(self._run, self._origins)
        for origin, stages in zip(self._origins, self._shards, strict=True):
            if source not in (None, self._run.job.inputs[origin.input].source):
                continue
            file = self._run.job.inputs[origin.input].path
            masked = -1  # the tokenizer's own notes also speak of records that curate left out
            for note in heapq.merge(*map(self._run.store.notes, stages), key=lambda note: note.line):
                if note.line == masked:
                    continue
                masked = note.line if note.reason in (CONTAMINATED, DUPLICATE, IN_HELD_OUT) else -1
                entry = {"file": file, "line": origin.first_line + note.line}
                entry |= {"reason": note.reason, "message": matches.message_of(note)}
                yield entry if note.id is None else entry | {"id": json.loads(note.id)}

    def write_lists(self) -> None:
        # A lone surrogate in an id can't be UTF-8. Its backslash escape is also its JSON spelling.
        text: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace"}
        with (self._run.folder / REJECTS).staged() as path, ExitStack() as files:
            lists = {
                name: files.enter_context(path.with_name(name).open("w", **text))
                for name in (REJECTS, CUTS, WARNINGS)
            }
            for entry in self.entries():
                lists[_LISTS.get(entry["reason"], REJECTS)].write(_json_line(entry))
        write_json(self._run.path_of(COUNTS), self.counts())

    def check(self) -> None:
        """Fail the run if a source gave nothing, or if more was rejected than the recipe allows."""
        recipe, records = self._run.recipe, self.records
        if recipe.pack.overflow == "error" and TOO_LONG in records.rejected:
            raise PacklineError(
                self._first(TOO_LONG),
                "pack.overflow is error, so nothing was published. "
                f"With reject, the {records.rejected[TOO_LONG]:,} that are too long would be left out.",
            )
        if records.read == 0:
            raise PacklineError(
                f"{self._run.job.inputs[0].path} holds no record, and neither does any other input. "
                "Nothing was published. Check the paths under `sources`."
            )
        rejected = sum(records.rejected.values())
        if not records.kept and (not rejected or NOT_DRAWN in records.filtered):
            last = list(records.filtered)[-1]  # which took all that the others had left
            raise PacklineError(
                f"All {records.read - rejected:,} records were filtered, so nothing was published. One is at "
                f"{self._first(last)}",
                f"Check {_FILTERS[last]}.",
            )
        for number, (own, _) in self.by_source().items() if records.kept else []:
            self._check_source(number, own)
        # Filtering out most records must not hide faults in the rest. A draw is made among the sound ones.
        wanted = records.kept + records.filtered.get(NOT_DRAWN, 0) + rejected
        if not records.kept or rejected / wanted > recipe.max_rejected:
            raise self._too_many(rejected, wanted)

    def _check_source(self, number: int, records: RecordCounts) -> None:
        """A small source can be lost whole without passing max_rejected."""
        source = self._run.recipe.sources[number]
        is_switched_off = number in self._run.job.unused and source.split in (None, TRAIN)
        if records.kept or is_switched_off:
            return
        name = f"sources[{number}] ({source.name or source.path or source.table or 'a query'})"
        reasons = Counter(records.rejected | records.filtered).most_common()
        if records.filtered.keys() - set(FILTERS):  # it gave sound records, and curate or a draw took them
            counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
            if self._is_final:
                log.warning(f"No record of {name} is kept: {counts}.")
            return
        failure = f"{name} gives no record, so nothing was published."
        if not records.read:
            raise PacklineError(f"{failure} It is empty. Check what it reads, or remove the source.")
        lines = [
            f"  {count:,} {reason}, first at {self._first(reason, number)}" for reason, count in reasons[:3]
        ]
        if records.rejected:
            remedy = _REMEDIES.get(Counter(records.rejected).most_common()[0][0], "fix those records")
        else:
            remedy = "check its " + " and its ".join(f"`{reason}`" for reason in records.filtered)
        advice = f"{remedy[0].upper()}{remedy[1:]}, or remove the source."
        raise PacklineError(failure, *lines, f"{advice} All are listed in {self._run.folder / REJECTS}")

    def _too_many(self, rejected: int, wanted: int) -> PacklineError:
        recipe, records, share = self._run.recipe, self.records, rejected / wanted
        reasons = Counter(records.rejected).most_common()
        remedy = _REMEDIES.get(reasons[0][0], "fix those records")
        if records.kept:
            what = f"{rejected:,} of {wanted:,} records were rejected ({share:.2%})"
            what += f", more than max_rejected allows ({recipe.max_rejected:g})"
            remedy += f", or set max_rejected to {math.ceil(share * 1000) / 1000:g} to go on without them"
            remedy += "" if self._is_final else " (the later stages may reject more)"
        else:
            what = f"All {wanted:,} records were rejected"
        lines = [f"  {count:,} {reason}, first at {self._first(reason)}" for reason, count in reasons[:3]]
        advice = f"{remedy[0].upper()}{remedy[1:]}. All are listed in {self._run.folder / REJECTS}"
        return PacklineError(f"{what}, so nothing was published.", *lines, advice)

    def _first(self, reason: str, source: int | None = None) -> str:
        """The place and the message of the first record that has this reason."""
        entry = next(entry for entry in self.entries(source) if entry["reason"] == reason)
        return f"{entry['file']}, line {entry['line']}: {entry['message']}"


def _without_masked(run: Run, tokens: Shard, mask: Shard) -> Shard:
    """The shard of tokens, with counts that cover only the records that curate keeps."""
    masked = {note.line for note in run.store.notes(mask)} if tokens.notes else set()
    notes = Counter(note.reason for note in run.store.notes(tokens) if note.line not in masked)
    rejected = sum(count for reason, count in notes.items() if is_reject(reason))
    return msgspec.structs.replace(tokens, notes=dict(notes), records=mask.records - rejected)


def _json_line(entry: dict[str, Any]) -> str:
    line = json.dumps(entry, ensure_ascii=False)
    # Readers that split on Unicode's line ends would cut the line at these.
    return line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n"
