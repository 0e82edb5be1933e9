"""Clear an output folder: old versions, unfinished ones, and the folders of their runs."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from packline.cleanup.sweep import Sweep, by_folder, moved_along
from packline.errors import RecipeError
from packline.places import Place, place_of
from packline.places.base import SCRATCH, Entry
from packline.stages.ledger import CUTS, REJECTS, WARNINGS
from packline.stages.manifests import Version
from packline.stages.result import REPORT, SUMMARY
from packline.store.files import read_json, write_json
from packline.store.lease import IN_OUTPUT, RUN_ID, Terms
from packline.store.output import MANIFEST, Output

_VERSION = re.compile(r"[0-9a-f]{16}")
_DOOM = re.compile(r"\.deleting-([0-9a-f]{16})\.json")
_RUN_FILES = (REJECTS, CUTS, WARNINGS, REPORT, SUMMARY)
_FILES_AT_ONCE = 32


class _Run(NamedTuple):
    terms: Terms
    entries: list[Entry]


class _Doom(msgspec.Struct):
    files: list[str]  # so that the next gc can finish, if this one is killed


def store_of(output: Output) -> Place:
    runs = _runs(output)
    if not runs:
        raise RecipeError(f"{output.root} is not a recipe, nor the output folder of one. Give either.")
    terms = max((run.terms for run in runs.values()), key=lambda terms: terms.started)
    return moved_along(place_of(terms.store), place_of(terms.output), output.root)


def clear_output(output: Output, keep: int | None, sweep: Sweep) -> None:
    runs = _runs(output)  # first, so that the version of each run that has ended is among the names
    names = output.root.children() or {}
    going = {name for name, run in runs.items() if not run.terms.ended and not sweep.has_expired(run.entries)}
    whole = {name for name in names if _VERSION.fullmatch(name) and (output.version(name) / MANIFEST).state()}

    doomed = {fingerprint: _files_of(output, fingerprint) for fingerprint in _old(output, whole, runs, keep)}
    for terms in (run.terms for run in runs.values()):
        if terms.files and terms.version in names and terms.version not in whole:
            doomed[terms.version] = terms.files
    for found in filter(None, map(_DOOM.fullmatch, names)):
        doom = read_json(output.doom(found[1]), _Doom)
        doomed[found[1]] = doom.files if doom else []
    over = runs.keys() - going
    for fingerprint, files in sorted(doomed.items()):
        if files and _delete_version(output, fingerprint, files, over, sweep):
            whole.discard(fingerprint)

    for name in over:
        if runs[name].terms.version not in whole and _is_untouched(output, name, runs[name]):
            _delete_run(output.run_folder(name), runs[name].entries, sweep)
    for name in filter(SCRATCH.fullmatch, names):
        if sweep.has_expired(entries := list((output.root / name).walk())):
            sweep.delete_scratch(output.root / name, entries)
    for name, entries in by_folder((output.root / "runs").walk()).items():
        if re.fullmatch(RUN_ID, name) and name not in going:
            sweep.delete_expired_scratch(output.run_folder(name), entries)
            sweep.prune(output.run_folder(name))
    sweep.kept_versions = len(whole)
    sweep.unfinished_runs |= going


def _runs(output: Output) -> dict[str, _Run]:
    found = by_folder((output.root / "runs").walk())
    names = [name for name in found if re.fullmatch(RUN_ID, name)]
    terms = output.root.each(lambda name: read_json(output.run_folder(name) / IN_OUTPUT, Terms), names)
    return {name: _Run(each, found[name]) for name, each in zip(names, terms, strict=True) if each}


def _old(output: Output, whole: set[str], runs: dict[str, _Run], keep: int | None) -> list[str]:
    """All but the newest, in the order that `latest` goes by."""
    if keep is None:
        return []
    latest = output.latest()
    orders = {}
    for terms in sorted((run.terms for run in runs.values() if run.terms.ended), key=lambda each: each.order):
        orders[terms.version] = terms.order

    def rank(fingerprint: str) -> tuple[bool, tuple[datetime, datetime]]:
        state = (output.version(fingerprint) / MANIFEST).state()
        made = datetime.fromtimestamp(state.modified if state else 0, UTC)
        return bool(latest and latest.fingerprint == fingerprint), orders.get(fingerprint, (made, made))

    return sorted((each for each in whole if _files_of(output, each)), key=rank, reverse=True)[keep:]


def _files_of(output: Output, fingerprint: str) -> list[str]:
    """None, unless the manifest is ours and is that version's."""
    version = read_json(output.version(fingerprint) / MANIFEST, Version)
    if version is None or version.fingerprint != fingerprint:
        return []
    return [part.name for split in version.splits.values() for file in split.files for part in file.parts]


def _delete_version(output: Output, fingerprint: str, files: list[str], over: set[str], sweep: Sweep) -> bool:
    """We mark the version and then look for a lease. A run takes its lease and then looks for the mark. So
    one of the two sees the other, and a run that sees the mark writes every file anew."""
    folder, doom = output.version(fingerprint), output.doom(fingerprint)
    if _is_used(output, fingerprint, over) or folder.real() != output.root.real() / fingerprint:
        return False
    listed = {MANIFEST, *files}
    entries = [entry for entry in folder.walk() if entry.name in listed]
    if not sweep.dry_run:
        was_doomed = doom.state()
        write_json(doom, _Doom(files))
        if _is_used(output, fingerprint, over):
            if not was_doomed:
                doom.delete()
            return False
    _delete_unless_rewritten(folder, [entry for entry in entries if entry.name == MANIFEST], sweep)
    rest = [entry for entry in entries if entry.name != MANIFEST]
    for start in range(0, len(rest), _FILES_AT_ONCE):
        _delete_unless_rewritten(folder, rest[start : start + _FILES_AT_ONCE], sweep)
    for name in {name.rpartition("/")[0] for name in files} - {""}:
        if ".." not in name:
            sweep.prune(folder / name)
    sweep.prune(folder)
    if not sweep.dry_run:
        doom.delete()
    sweep.versions.append(folder)
    return True


def _delete_unless_rewritten(folder: Place, entries: list[Entry], sweep: Sweep) -> None:
    states = folder.each(lambda entry: (folder / entry.name).state(), entries)
    # Not `==`, since S3 lists times more finely than it gives one object's.
    old = [
        entry for entry, now in zip(entries, states, strict=True) if now and now.modified <= entry.modified
    ]
    sweep.delete("versions", folder, old)


def _is_used(output: Output, fingerprint: str, over: set[str]) -> bool:
    """A run moves `latest` before it ends, so the leases are read first."""
    others = ((output.root / "runs").children() or {}).keys() - over
    leases = [read_json(output.run_folder(name) / IN_OUTPUT, Terms) for name in others]
    latest = output.latest()
    return fingerprint in {latest and latest.fingerprint, *(terms and terms.version for terms in leases)}


def _is_untouched(output: Output, name: str, run: _Run) -> bool:
    return sorted(output.run_folder(name).walk()) == sorted(run.entries)


def _delete_run(folder: Place, entries: list[Entry], sweep: Sweep) -> None:
    # The lease goes last, since it is the proof that the rest is ours.
    for names in (_RUN_FILES, [IN_OUTPUT]):
        sweep.delete("records of runs", folder, [entry for entry in entries if entry.name in names])
    sweep.prune(folder)
