"""Clear an output folder of old versions, unfinished versions, and the folders of their runs."""

import re
from contextlib import nullcontext
from typing import NamedTuple

import msgspec

from packline.cleanup.forgetting import clear_quotes
from packline.cleanup.sweep import Sweep, by_folder, relocated
from packline.errors import RecipeError
from packline.model.sample_images import IMAGE_PATH
from packline.output.history.folder import RUN_ID, SUMMARY, Output
from packline.output.history.lease import IN_OUTPUT, IN_STORE, LeaseInfo
from packline.output.history.names import FINGERPRINT, newest_first
from packline.output.history.reader_holds import NOTES, expired_notes, is_being_read
from packline.output.images import LISTING
from packline.output.version import MANIFEST, Version
from packline.report import REPORT
from packline.runs.accounts.ledger import CUTS, REDACTIONS, REJECTS, WARNINGS
from packline.storage import Place, place_of
from packline.storage.base import SCRATCH, Entry
from packline.storage.documents import read_json, write_json

_MARK = re.compile(r"\.deleting-([0-9a-f]{16})\.json")
_RUN_FILES = (REJECTS, CUTS, WARNINGS, REDACTIONS, REPORT, SUMMARY)
_FILES_AT_ONCE = 32


class _Run(NamedTuple):
    terms: LeaseInfo | None  # None if the run is just starting, or the folder is not packline's
    entries: list[Entry]


class _Mark(msgspec.Struct):
    files: list[str]  # the version's files, so that the next gc can finish if this gc is killed


def store_of(output: Output) -> Place:
    """Return the store that the output's last run used. The store may have been moved with the output."""
    runs = {name: run.terms for name, run in _runs(output).items() if run.terms}
    if not runs:
        raise RecipeError(f"{output.root} is not a recipe, nor an output folder with its runs. Give either.")
    name, terms = max(runs.items(), key=lambda run: run[1].started)
    moved = relocated(place_of(terms.store), place_of(terms.output), output.root)
    return moved if (moved / "runs" / name / IN_STORE).state() else place_of(terms.store)


def clear_output(output: Output, keep: int | None, sweep: Sweep) -> None:
    # List the runs first, so that `names` includes the version of every run that has ended.
    runs = _runs(output)
    names = list(output.root.children() or {})
    over = {name: run for name, run in runs.items() if sweep.is_over(run.terms, run.entries)}
    sweep.unfinished_runs |= {name for name, run in runs.items() if run.terms and name not in over}
    leases = [run.terms for run in runs.values() if run.terms]
    whole = {name for name in names if FINGERPRINT.fullmatch(name) and output.has(name)}

    # The versions to delete, with their files: unfinished ones, old ones, and what a killed gc left.
    unfinished = set(names) - whole
    doomed = {terms.version: terms.files for terms in leases if terms.files and terms.version in unfinished}
    doomed |= _old_versions(output, whole, leases, keep, sweep) if keep else {}
    doomed |= _half_deleted(output, names)
    for fingerprint, files in sorted(doomed.items()):
        with nullcontext() if sweep.dry_run else output.root.locked():
            if _delete_version(output, fingerprint, files, set(over), sweep):
                whole.discard(fingerprint)
    sweep.kept_versions = len(whole)

    # The last run's lease has no text, and tells the next gc whether `latest` is up to date.
    last = max(leases, key=lambda terms: terms.started, default=None) if sweep.forgets else None
    for name, run in over.items():
        _clear_run(output.run_folder(name), run, whole, sweep, keeps_lease=run.terms is last)
    sweep.delete("partial work", output.root / NOTES, list(expired_notes(output)))
    for name in filter(SCRATCH.fullmatch, names):
        if sweep.has_expired(entries := list((output.root / name).walk())):
            sweep.delete_scratch(output.root / name, entries)


def _runs(output: Output) -> dict[str, _Run]:
    found = by_folder((output.root / "runs").walk())
    names = [name for name in found if re.fullmatch(RUN_ID, name)]
    terms = output.root.each(lambda name: read_json(output.run_folder(name) / IN_OUTPUT, LeaseInfo), names)
    return {name: _Run(each, found[name]) for name, each in zip(names, terms, strict=True)}


def _old_versions(
    output: Output, whole: set[str], leases: list[LeaseInfo], keep: int, sweep: Sweep
) -> dict[str, list[str]]:
    """Map each version but the newest `keep` to its files. The `latest` version counts as the newest."""
    latest, ordered = output.latest_or_raise(), newest_first(output, whole, leases)
    ours = {}
    for fingerprint in sorted(ordered, key=lambda each: not (latest and latest.fingerprint == each)):
        version = read_json(output.version(fingerprint) / MANIFEST, Version)
        if version and version.fingerprint == fingerprint:
            ours[fingerprint] = [file.name for file in version.stored_files]
        else:
            sweep.notes.add(f"Kept {output.version(fingerprint)}, whose manifest is damaged or is another's.")
    return dict(list(ours.items())[keep:])


def _half_deleted(output: Output, names: list[str]) -> dict[str, list[str]]:
    marked = [found[1] for name in names if (found := _MARK.fullmatch(name))]
    return {each: mark.files for each in marked if (mark := read_json(output.deletion_mark(each), _Mark))}


def _delete_version(output: Output, fingerprint: str, files: list[str], over: set[str], sweep: Sweep) -> bool:
    """Delete a version unless it is in use, and return whether it was deleted.

    A bucket has no locks, so gc marks the version and then looks for a lease, while a run takes its lease and
    then looks for the mark. At least one sees the other. A run that sees the mark writes every file again.
    """
    folder, mark = output.version(fingerprint), output.deletion_mark(fingerprint)
    if use := _reason_to_keep(output, fingerprint, over):
        if output.has(fingerprint):
            sweep.notes.add(f"Kept {fingerprint}, {use}.")
        return False
    if folder.real() != output.root.real() / fingerprint:
        return False
    listed = {MANIFEST, *files}
    has_images = LISTING in listed
    entries = [
        entry
        for entry in folder.walk()
        if entry.name in listed or (has_images and IMAGE_PATH.fullmatch(entry.name))
    ]
    if not sweep.dry_run:
        was_marked = mark.state()
        write_json(mark, _Mark(files))
        if _reason_to_keep(output, fingerprint, over):
            if not was_marked:
                mark.delete()
            return False
    # Delete the manifest first, so that no version ever exists with files missing.
    _delete_unless_rewritten(folder, [entry for entry in entries if entry.name == MANIFEST], sweep)
    rest = [entry for entry in entries if entry.name != MANIFEST]
    for start in range(0, len(rest), _FILES_AT_ONCE):
        _delete_unless_rewritten(folder, rest[start : start + _FILES_AT_ONCE], sweep)
    names = [*files, *(entry.name for entry in rest), *["images/"] * has_images]
    for name in sorted({name.rpartition("/")[0] for name in names if ".." not in name} - {""}, reverse=True):
        sweep.prune(folder / name)
    sweep.prune(folder)
    if not sweep.dry_run:
        mark.delete()
    sweep.versions.append(folder)
    return True


def _delete_unless_rewritten(folder: Place, entries: list[Entry], sweep: Sweep) -> None:
    states = folder.each(lambda entry: (folder / entry.name).state(), entries)
    # Not `==`, since the times in an S3 listing are more precise than the time given for a single object.
    old = [
        entry for entry, now in zip(entries, states, strict=True) if now and now.modified <= entry.modified
    ]
    sweep.delete("versions", folder, old)


def _reason_to_keep(output: Output, fingerprint: str, over: set[str]) -> str:
    """Return why the version must be kept, or "" if it may be deleted.

    A run moves `latest` before it ends, so the leases are read before `latest`.
    """
    others = ((output.root / "runs").children() or {}).keys() - over
    leases = [read_json(output.run_folder(name) / IN_OUTPUT, LeaseInfo) for name in others]
    if fingerprint in {terms and terms.version for terms in leases}:
        return "which an unfinished run uses"
    if (latest := output.latest()) and latest.fingerprint == fingerprint:
        return "which is the latest"
    if names := [name for name, tagged in output.tags().items() if tagged == fingerprint]:
        return f"which is tagged {' and '.join(names)}"
    return "which a Reader has open" if is_being_read(output, fingerprint) else ""


def _clear_run(folder: Place, run: _Run, versions: set[str], sweep: Sweep, *, keeps_lease: bool) -> None:
    """Clear the folder of a run that is over. Its lists and report are kept as long as its version is."""
    is_ours_to_delete = run.terms and run.terms.version not in versions
    # If its files have changed since they were listed, the run is still going.
    if is_ours_to_delete and sorted(folder.walk()) == sorted(run.entries):
        # The lease goes last: it proves that the other files are ours.
        for names in (_RUN_FILES, [] if keeps_lease else [IN_OUTPUT]):
            sweep.delete(
                "notes and reports of runs", folder, [entry for entry in run.entries if entry.name in names]
            )
    elif sweep.forgets and run.terms:
        clear_quotes(folder, sweep)
    sweep.delete_expired_scratch(folder, run.entries)
    sweep.prune(folder)
