"""The state of one `packline gc` pass: what counts as expired, and the totals of what was deleted."""

import math
import os
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from packline.output.history.lease import LEAST_HOURS, LeaseInfo
from packline.storage import Place
from packline.storage.base import SCRATCH, Entry, Upload
from packline.storage.disk import DiskPlace
from packline.storage.temporary import is_abandoned


class Sweep:
    def __init__(self, expiry_hours: float, *, dry_run: bool, forgets: bool = False) -> None:
        """With `forgets`, work that is known to be abandoned goes at once, and so do filtered records."""
        self.dry_run, self.forgets = dry_run, forgets
        self._now = time.time()
        self._cutoff, self._silent = (self._now - 3600 * hours for hours in (expiry_hours, LEAST_HOURS))
        # When the newest finished run and the oldest unfinished run started, of those seen so far.
        self._last_finished, self._first_unfinished = -math.inf, math.inf
        self.versions: list[Place] = []  # the deleted versions, finished or not
        self.files: Counter[str] = Counter()  # the number of deleted files, by category
        self.bytes: Counter[str] = Counter()
        self.kept_versions = 0
        self.unfinished_runs: set[str] = set()  # the ids of the runs whose leases are still valid
        self.other_outputs: set[Place] = set()  # those whose shards are kept in the same store
        self.notes: set[str] = set()  # messages about what was kept because it might be needed

    def has_expired(self, entries: Iterable[Entry]) -> bool:
        """Whether partial work is abandoned. It doesn't say which run wrote it, so only its age can tell."""
        cutoff = self._cutoff
        if self.forgets:
            # The margin is for clocks that differ.
            before_the_living = self._first_unfinished - 3600 * LEAST_HOURS
            cutoff = max(cutoff, min(max(self._silent, self._last_finished), before_the_living, self._now))
        return _are_older(entries, cutoff)

    def is_over(self, terms: LeaseInfo | None, entries: list[Entry]) -> bool:
        """Whether the run with this lease and these files has ended, or has been abandoned."""
        if terms and terms.ended:
            self._last_finished = max(self._last_finished, terms.started.timestamp())
            return True
        is_over = _are_older(entries, self._cutoff) or (self.forgets and self._has_stopped(terms, entries))
        if terms and not is_over:
            self._first_unfinished = min(self._first_unfinished, terms.started.timestamp())
        return is_over

    def _has_stopped(self, terms: LeaseInfo | None, entries: list[Entry]) -> bool:
        if terms and (terms.failed or not terms.process):  # Airflow's tasks may be hours apart
            return terms.failed
        is_dead = is_abandoned(Path(terms.process)) if terms and terms.host == socket.gethostname() else None
        return _are_older(entries, self._silent) if is_dead is None else is_dead

    def delete(self, what: str, folder: Place, entries: list[Entry]) -> None:
        self._count(what, entries)
        if not self.dry_run:
            folder.each(lambda entry: (folder / entry.name).delete(), entries)

    def delete_scratch(self, folder: Place, entries: list[Entry], what: str = "partial work") -> None:
        self._count(what, entries)
        if not self.dry_run:
            folder.delete_folder()

    def abort(self, folder: Place, upload: Upload) -> None:
        if not self.dry_run:
            folder.abort(upload)
        self._count("unfinished uploads", [upload.file])

    def delete_expired_scratch(self, folder: Place, entries: Iterable[Entry]) -> None:
        """Delete the expired scratch folders among these entries, which killed processes left behind."""
        scratches = defaultdict(list)
        for entry in entries:
            parts = entry.name.split("/")[:-1]
            if depth := next((n for n, part in enumerate(parts, 1) if SCRATCH.fullmatch(part)), 0):
                scratches["/".join(parts[:depth])].append(entry)
        for name, inside in scratches.items():
            if self.has_expired(inside):
                self.delete_scratch(folder / name, inside)

    def prune(self, folder: Place) -> None:
        if not self.dry_run:
            folder.delete_if_empty()

    def _count(self, what: str, entries: list[Entry]) -> None:
        if entries:
            self.files[what] += len(entries)
            self.bytes[what] += sum(entry.size for entry in entries)


def _are_older(entries: Iterable[Entry], moment: float) -> bool:
    return all(entry.modified < moment for entry in entries)


def by_folder(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group entries by their top folder, and remove that folder from their names."""
    folders = defaultdict(list)
    for entry in entries:
        folder, slash, name = entry.name.partition("/")
        if slash:
            folders[folder].append(entry._replace(name=name))
    return folders


def relocated(place: Place, old: Place, new: Place) -> Place:
    """Return where `place` would be now, if it moved together with `old` when `old` moved to `new`."""
    if not all(isinstance(each, DiskPlace) for each in (place, old, new)):
        return place
    return DiskPlace(os.path.normpath(os.path.join(new.location, os.path.relpath(str(place), str(old)))))
