"""Account for every record: count them, list those left out or cut, and fail a run that lost too many."""

import heapq
import json
import logging
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import msgspec

from packline.curation.redaction import KINDS
from packline.errors import PacklineError, Problem, Setting, Words, escaped, words_in
from packline.model.reasons import (
    BAD_ENCODING,
    CONTAMINATED,
    CURATE_FILTERS,
    DUPLICATE,
    FILTER_REASONS,
    IN_HELD_OUT,
    NO_SCHEMA,
    NO_SPLIT_KEY,
    NOT_A_NUMBER,
    NOT_DRAWN,
    NOTHING_TO_TRAIN,
    REDACTED,
    SOURCE_FILTERS,
    SWITCHED_OFF,
    TEMPLATE_DROPPED,
    TEMPLATE_REFUSED,
    TOO_LONG,
    TRANSFORM,
    TRANSFORM_FAILED,
    TRUNCATED,
    UNUSED_FIELD,
    WARNING_REASONS,
    WHERE,
    Note,
    is_reject,
)
from packline.model.splits import TRAIN
from packline.output.version import RecordCounts
from packline.runs.accounts.match_messages import Matches
from packline.runs.accounts.scrubbing import scrubbed_notes
from packline.runs.manifests import CurateManifest, ExportManifest, Manifest
from packline.runs.run import Run
from packline.sources.rules import MOST_LISTED
from packline.storage.documents import write_json
from packline.store.shards import Shard

log = logging.getLogger("packline")

REJECTS = "rejects.jsonl"
CUTS = "truncated.jsonl"
WARNINGS = "warnings.jsonl"
REDACTIONS = "redacted.jsonl"
COUNTS = "counts"  # a file beside the run's manifests. The report of a failure reads it

# The list that a note goes to, by its reason. Notes with any other reason go to REJECTS.
_LISTS = (
    {TRUNCATED: CUTS}
    | dict.fromkeys(WARNING_REASONS, WARNINGS)
    | {REDACTED + kind: REDACTIONS for kind in KINDS}
)

_LENGTH, _MAX_REJECTED = Setting("pack.length"), Setting("max_rejected")
_REMEDIES: dict[str, Words] = {
    TOO_LONG: ("Raise ", _LENGTH, " or set pack.overflow to trim or truncate"),
    NOTHING_TO_TRAIN: ("Raise ", _LENGTH, " or fix those records"),
    NO_SCHEMA: "Tell packline what those records hold",
    UNUSED_FIELD: "Tell packline what that field holds",
    BAD_ENCODING: "Set the source's `encoding`, or fix those records",
    NO_SPLIT_KEY: "Check curate.split_by, or give a source without that column a `split`",
    NOT_A_NUMBER: "Check the source's `where`, or fix those records",
    TRANSFORM_FAILED: "Fix the transform",
    "schema_failed": "Fix the plugin, or those records",
    TEMPLATE_REFUSED: "Set chat.template to one that takes these chats",
    TEMPLATE_DROPPED: "Set chat.template to one that takes these chats",
}

# For each reason to filter a record, the setting that asked for it.
_ASKED_BY = dict.fromkeys([WHERE, TRANSFORM], "the source's `where` and `transform`") | {
    SWITCHED_OFF: "the records' own switches, or name that field in the source's `ignore`",
    CONTAMINATED: "curate.decontaminate",
    DUPLICATE: "curate.dedup",
    IN_HELD_OUT: "the held-out sources, which have the same prompts",
    NOT_DRAWN: "the sources' `repeat`, or pack.mix",
}


CHECK_THE_PATHS = ("Check the paths ", Setting("sources", "under `sources`"), ".")


class Counts(msgspec.Struct):
    records: RecordCounts
    sources: list[tuple[RecordCounts, int]]  # each source's counts, and how many of its tokens are kept
    unused: list[list[str]]  # each source's unused fields


def _count(shards: list[tuple[Shard, ...]], filter_reasons: Iterable[str]) -> RecordCounts:
    """Count the records. Each tuple is an export shard and the shards made from it, in stage order.

    The last shard of a tuple gives the number of records that are kept.
    """
    reasons: Counter[str] = Counter()
    for stages in shards:
        for shard in stages:
            reasons.update(shard.notes)
    truncated = reasons.pop(TRUNCATED, 0)
    warnings = {reason: count for reason in WARNING_REASONS if (count := reasons.pop(reason, 0))}
    redacted = {kind: count for kind in KINDS if (count := reasons.pop(REDACTED + kind, 0))}
    read = sum(exported.records + sum(exported.notes.values()) for exported, *_ in shards)
    kept = sum(last.records for *_, last in shards)
    assert read == kept + reasons.total()
    filtered = {reason: count for reason in filter_reasons if (count := reasons.pop(reason, 0))}
    return RecordCounts(
        read, kept, dict(sorted(reasons.items())), filtered, truncated, warnings, redacted or msgspec.UNSET
    )


class Ledger:
    def __init__(self, run: Run, limits: list[Shard], *, after: str = "pack") -> None:
        self._run, self._is_final = run, after == "pack"
        exported = run.manifest("export", ExportManifest)
        self._origins = exported.origins
        curated = None if after == "export" else run.manifest("curate", CurateManifest)
        noted = [exported.shards, *([curated.filtered, curated.shards] if curated else []), limits]
        self._shards = list(zip(*filter(None, noted), strict=True))  # a recipe may need no step of curate
        # In the order in which they apply.
        self._filter_reasons = [*SOURCE_FILTERS, *(each.name for each in run.job.filters), *FILTER_REASONS]
        self.records = _count(self._shards, self._filter_reasons)

    @classmethod
    def before_pack(cls, run: Run, after: str) -> "Ledger":
        """The ledger after export, curate or tokenize. If its check fails, the check in pack would too."""
        tokens = run.manifest("tokenize", Manifest).shards if after == "tokenize" else []
        if tokens and (assignments := run.manifest("curate", Manifest).shards):
            tokens = [_without_filtered(run, *each) for each in zip(tokens, assignments, strict=True)]
        return cls(run, tokens, after=after)

    def counts(self) -> Counts:
        unused: list[set[str]] = [set() for _ in self._run.recipe.sources]
        for origin, (exported, *_) in zip(self._origins, self._shards, strict=True):
            unused[self._run.source_of(origin)].update(exported.unused)
        listed = [self._run.redacted(sorted(names)[:MOST_LISTED]) for names in unused]
        return Counts(self.records, list(self.by_source().values()), listed)

    def is_cut(self, input_number: int, line: int) -> bool:
        at = bisect_right(self._origins, (input_number, line), key=lambda each: (each.input, each.first_line))
        origin = self._origins[at - 1]
        limits = (
            stages[-1] for each, stages in zip(self._origins, self._shards, strict=True) if each == origin
        )
        notes = (
            note for shard in limits if TRUNCATED in shard.notes for note in self._run.store.notes(shard)
        )
        return any(
            note.reason == TRUNCATED and origin.place(note.line) == (input_number, line) for note in notes
        )

    def by_source(self) -> dict[int, tuple[RecordCounts, int]]:
        """Each source's record counts and its number of kept tokens, by source number."""
        own: dict[int, list[tuple[Shard, ...]]] = {n: [] for n in range(len(self._run.recipe.sources))}
        for origin, stages in zip(self._origins, self._shards, strict=True):
            own[self._run.source_of(origin)].append(stages)
        return {
            n: (_count(shards, self._filter_reasons), sum(each[-1].tokens for each in shards))
            for n, shards in own.items()
        }

    def entries(self, source: int | None = None) -> Iterator[dict[str, Any]]:
        """Yield an entry for each record that was left out, cut or warned about, in input order."""
        matches = Matches(self._run, self._origins, [exported for exported, *_ in self._shards])
        for origin, stages in zip(self._origins, self._shards, strict=True):
            if source not in (None, self._run.source_of(origin)):
                continue
            left_out = -1  # a record that curate left out. The tokenizer's notes on that record are skipped
            for note in heapq.merge(*map(self._notes, stages), key=lambda note: note.number):
                if note.number == left_out:
                    continue
                left_out = note.number if note.reason in CURATE_FILTERS else -1
                file, line = self._run.place(origin, note.line)
                entry = {
                    "file": file,
                    "line": line,
                    "reason": note.reason,
                    "message": matches.message_of(note),
                }
                yield entry if note.id is None else entry | {"id": json.loads(note.id)}

    def _notes(self, shard: Shard) -> Iterable[Note]:
        saw_originals = shard.kind in ("export", "filter")
        return scrubbed_notes(
            self._run.store.notes(shard), self._run.recipe.curate.redact if saw_originals else []
        )

    def write_lists(self) -> None:
        with (self._run.folder / REJECTS).staged() as path, ExitStack() as files:
            lists = {
                name: files.enter_context(path.with_name(name).open("w", encoding="utf-8"))
                for name in (
                    REJECTS,
                    CUTS,
                    WARNINGS,
                    *([REDACTIONS] if self._run.recipe.curate.redact else []),
                )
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
                f"Records that are too long: {records.rejected[TOO_LONG]:,}.",
            )
        if records.read == 0:
            raise PacklineError(
                Problem(
                    f"{self._run.job.inputs[0].path} holds no record, and neither does any other input. "
                    "Nothing was published.",
                    CHECK_THE_PATHS,
                )
            )
        rejected = sum(records.rejected.values())
        if not records.kept and (not rejected or NOT_DRAWN in records.filtered):
            last = list(records.filtered)[-1]  # the last filter removed all the remaining records
            raise PacklineError(
                f"All {records.read - rejected:,} records were filtered, so nothing was published. One is at "
                f"{self._first(last).sentence()}",
                f"Check {_ASKED_BY.get(last, 'curate.filters')}.",
            )
        for number, (own, _) in self.by_source().items() if records.kept else []:
            self._check_source(number, own)
        # Filtered records don't count, or heavy filtering would hide faults in the rest. Records that
        # subsampling dropped do count, since they were usable.
        wanted = records.kept + records.filtered.get(NOT_DRAWN, 0) + rejected
        if not records.kept or rejected / wanted > recipe.max_rejected:
            raise self._too_many(rejected, wanted)

    def _check_source(self, number: int, records: RecordCounts) -> None:
        """Fail or warn if none of a source's records is kept. max_rejected may miss a small source."""
        source = self._run.recipe.sources[number]
        is_switched_off = number in self._run.job.unused and source.split in (None, TRAIN)
        if records.kept or is_switched_off:
            return
        unnamed = "a query" if source.sql else "a table"
        name = f"sources[{number}] ({source.name or source.path or source.table or unnamed})"
        reasons = Counter(records.rejected | records.filtered).most_common()
        # The source gave usable records, and curate or subsampling removed them.
        if records.filtered.keys() - set(SOURCE_FILTERS):
            counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
            if self._is_final:
                log.warning(f"No record of {name} is kept: {counts}.")
            return
        failure = f"{name} gives no record, so nothing was published."
        if not records.read:
            raise PacklineError(f"{failure} It is empty. Check what it reads, or remove the source.")
        lines = [
            f"  {count:,} {reason}, first at {self._first(reason, number).sentence()}"
            for reason, count in reasons[:3]
        ]
        if records.rejected:
            remedy = _REMEDIES.get(Counter(records.rejected).most_common()[0][0], "Fix those records")
        else:
            asked = ("switches" if reason == SWITCHED_OFF else f"`{reason}`" for reason in records.filtered)
            remedy = "Check its " + " and its ".join(asked)
        raise PacklineError(failure, *lines, self._listed(*words_in(remedy), ", or remove the source"))

    def _too_many(self, rejected: int, wanted: int) -> PacklineError:
        recipe, records, share = self._run.recipe, self.records, rejected / wanted
        reasons = Counter(records.rejected).most_common()
        remedy = words_in(_REMEDIES.get(reasons[0][0], "Fix those records"))
        what = words_in(f"All {wanted:,} records were rejected")
        if records.kept:
            counted = f"{rejected:,} of {wanted:,} records were rejected ({share:.2%}), more than "
            what = (counted, _MAX_REJECTED, f" allows ({recipe.max_rejected:g})")
            remedy += (
                ", or set ",
                _MAX_REJECTED,
                f" to {math.ceil(share * 1000) / 1000:g} to go on without them",
            )
            remedy += () if self._is_final else (" (the later stages may reject more)",)
        lines = [
            f"  {count:,} {reason}, first at {self._first(reason).sentence()}"
            for reason, count in reasons[:3]
        ]
        return PacklineError((*what, ", so nothing was published."), *lines, self._listed(*remedy))

    def _listed(self, *remedy: str | Setting) -> Problem:
        return Problem("", (*remedy, f". All are listed in {self._run.folder / REJECTS}"))

    def _first(self, reason: str, source: int | None = None) -> Problem:
        """The first record that has this reason."""
        entry = next(entry for entry in self.entries(source) if entry["reason"] == reason)
        return Problem(entry["message"], file=entry["file"], line=entry["line"])


def _without_filtered(run: Run, tokens: Shard, assigned: Shard) -> Shard:
    """The shard of tokens, with counts that cover only the records that curate keeps."""
    left_out = {note.number for note in run.store.notes(assigned)} if tokens.notes else set()
    notes = Counter(note.reason for note in run.store.notes(tokens) if note.number not in left_out)
    rejected = sum(count for reason, count in notes.items() if is_reject(reason))
    return msgspec.structs.replace(tokens, notes=dict(notes), records=assigned.records - rejected)


def _json_line(entry: dict[str, Any]) -> str:
    line = escaped(json.dumps(entry, ensure_ascii=False))
    # Readers that split on Unicode's line ends would cut the line at these.
    return line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n"
