"""The state of one `packline gc` pass: what counts as expired, and the totals of what was deleted."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from packline.output.lease import LeaseInfo
from packline.storage import Place
from packline.storage.base import SCRATCH, Entry, Upload
from packline.storage.disk import DiskPlace


class Sweep:
    def __init__(self, expiry_hours: float, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._cutoff = time.time() - 3600 * expiry_hours
        self.versions: list[Place] = []  # the deleted versions, finished or not
        self.files: Counter[str] = Counter()  # the number of deleted files, by category
        self.bytes: Counter[str] = Counter()
        self.kept_versions = 0
        self.unfinished_runs: set[str] = set()  # the ids of the runs whose leases are still valid
        self.notes: set[str] = set()  # messages about what was kept because it might be needed

    def has_expired(self, entries: Iterable[Entry]) -> bool:
        return all(entry.modified < self._cutoff for entry in entries)

    def is_over(self, terms: LeaseInfo | None, entries: Iterable[Entry]) -> bool:
        """Whether the run with this lease and these files has ended, or has been abandoned."""
        return bool(terms and terms.ended) or self.has_expired(entries)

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
