"""Clear a store of everything that no version and no unfinished run needs. Many recipes may share a store."""

import re
import socket
from collections import defaultdict
from collections.abc import Set

from packline.cleanup.forgetting import keys_with_filtered_text
from packline.cleanup.sweep import Sweep, by_folder, relocated
from packline.errors import PacklineError
from packline.output.history.folder import RUN_ID
from packline.output.history.lease import IN_STORE, LeaseInfo, holds_in
from packline.output.version import MANIFEST
from packline.pipeline import STAGES
from packline.runs.accounts.ledger import COUNTS
from packline.runs.setup.evaluation_items import EVALUATIONS
from packline.storage import Place, place_of
from packline.storage.base import Entry
from packline.storage.disk import DiskPlace
from packline.storage.documents import read_json
from packline.store.shards import KINDS, Store

# Matches a shard's receipt, data file or notes file. The second group is the shard's key.
_STORED = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{30})(\.json|\.[0-9a-f]{16}(\.notes)?\.arrow)")
_RUN_FILE = re.compile(rf"(job|{EVALUATIONS}|{COUNTS}|holds-({'|'.join(KINDS)})|{'|'.join(STAGES)})\.json")
_KEYS_AT_ONCE = 1000
_FILTERED_RETURN = (
    "The next run stores the records that a filter or a `repeat` of 0 leaves out. To keep records out "
    "of the store, exclude them with the source's `where`, or delete them from the source."
)


class _Needed:
    """The store keys that runs hold, and that gc must therefore keep. Keys are added but never removed."""

    def __init__(self, store: Place) -> None:
        self._folder = store / "runs"
        self._keys: dict[str, set[str]] = defaultdict(set)
        self._every: set[str] = set()  # the kinds for which a run holds every key
        self.runs = self._list()  # each run's files, as of the last listing
        self.honoured: set[str] = set()  # the runs whose keys have been added

    def _list(self) -> dict[str, list[Entry]]:
        found = by_folder(self._folder.walk())
        return {name: sorted(entries) for name, entries in found.items() if re.fullmatch(RUN_ID, name)}

    def honour(self, run_id: str, but_not: Set[str] = frozenset()) -> None:
        self.honoured.add(run_id)
        for hold in holds_in(self._folder / run_id):
            if hold.keys is None:
                self._every.add(hold.kind)
            self._keys[hold.kind].update(set(hold.keys or []) - but_not)

    def refresh(self) -> None:
        """Add the keys of every run that has written anything since the last listing."""
        seen, self.runs = self.runs, self._list()
        for run_id, entries in self.runs.items():
            if not set(entries) <= set(seen.get(run_id, [])):
                self.honour(run_id)

    def without_held(self, kind: str, keys: list[str]) -> list[str]:
        return [] if kind in self._every else [key for key in keys if key not in self._keys[kind]]


def clear_store(store: Place, output: Place, sweep: Sweep) -> None:
    """Delete unneeded shards, shuffle files and run folders. `output` is the output that was just cleared."""
    # List the shuffles before the runs, so that no shuffle belongs to a run that the listing missed.
    shuffles = by_folder((store / "shuffle").walk())
    needed = _Needed(store)
    homes = _runs_to_honour(store, needed.runs, output, sweep)
    sweep.other_outputs |= {home for home in homes.values() if home and home != output}
    for run_id, home in homes.items():
        folder = store / "runs" / run_id
        filtered = keys_with_filtered_text(folder) if sweep.forgets and home == output else set()
        needed.honour(run_id, but_not=filtered)
        if filtered:  # the job has the filters' patterns
            jobs = [each for each in needed.runs[run_id] if each.name == "job.json"]
            sweep.delete("notes and reports of runs", folder, jobs)
            sweep.notes.add(_FILTERED_RETURN)
    for kind in KINDS:
        _clear_kind(Store(store), kind, needed, sweep)
    needed.refresh()
    for run_id, entries in shuffles.items():
        if (
            re.fullmatch(RUN_ID, run_id)
            and run_id not in sweep.unfinished_runs
            and sweep.has_expired(entries)
        ):
            sweep.delete_scratch(store / "shuffle" / run_id, entries)
    for run_id, entries in needed.runs.items():
        folder = store / "runs" / run_id
        if store.real() != output.real():  # otherwise clearing the output has done this
            sweep.delete_expired_scratch(folder, entries)
        if run_id not in needed.honoured:
            files = [each for each in entries if _RUN_FILE.fullmatch(each.name)]
            lease = [each for each in entries if each.name == IN_STORE]
            sweep.delete("notes and reports of runs", folder, files)
            sweep.delete("notes and reports of runs", folder, lease)
            sweep.prune(folder)


def _runs_to_honour(
    store: Place, runs: dict[str, list[Entry]], output: Place, sweep: Sweep
) -> dict[str, Place | None]:
    """Return the runs whose shards are kept: unfinished runs, and one or two for each existing version.

    Each comes with the output that has its version, or with None if it is unfinished.
    """
    homes: dict[str, Place | None] = {}
    makers: dict[tuple[Place, str], dict[str, LeaseInfo]] = defaultdict(dict)
    for run_id, entries in runs.items():
        terms = read_json(store / "runs" / run_id / IN_STORE, LeaseInfo)
        if not sweep.is_over(terms, entries):
            homes[run_id] = None
            sweep.unfinished_runs |= {run_id} if terms else set()
        elif terms and terms.version and (home := _output_with_version(terms, store, output, sweep)):
            makers[home, terms.version][run_id] = terms
        elif terms and sweep.forgets:  # another output may still have this run's report, which quotes records
            other = place_of(terms.output)
            if other.real() != output.real() and (other / "runs" / run_id).children():
                sweep.other_outputs.add(other)
    # All runs that made a version need the same shards. Two are kept: the most recent run, which knows
    # the files as they are now, and the run that `latest` would name, which may be another.
    for (home, _), made in makers.items():
        homes[max(made, key=lambda run: (made[run].ended, made[run].started))] = home
        homes[max(made, key=lambda run: made[run].order)] = home
    return homes


def _output_with_version(terms: LeaseInfo, store: Place, output: Place, sweep: Sweep) -> Place | None:
    """Return the output folder that still has this run's version, or might have it but can't be checked."""
    recorded, is_unseen = place_of(terms.output), False
    # The output may have been moved with the store, or moved to the folder that is being cleared.
    for home in (recorded, relocated(recorded, place_of(terms.store), store), output):
        home = output if home.real() == output.real() else home
        try:
            would_be_gone = sweep.dry_run and home / terms.version in sweep.versions
            if not would_be_gone and (home / terms.version / MANIFEST).state():
                return home
        except (OSError, PacklineError):
            is_unseen = True
    if isinstance(recorded, DiskPlace) and terms.host != socket.gethostname() and recorded != output:
        is_unseen = is_unseen or recorded.children() is None
    if is_unseen:
        sweep.notes.add(
            f"Kept the shards of {recorded}, which can't be seen from here. "
            "If it is gone, run gc on its recipe."
        )
    return recorded if is_unseen else None


def _clear_kind(store: Store, kind: str, needed: _Needed, sweep: Sweep) -> None:
    folder = store.root / kind
    entries = list(folder.walk())
    sweep.delete_expired_scratch(folder, entries)
    files = defaultdict(list)
    for entry in entries:
        if found := _STORED.fullmatch(entry.name):
            files[found[2]].append(entry)
    unneeded = needed.without_held(kind, list(files))
    for start in range(0, len(unneeded), _KEYS_AT_ONCE):
        keys = unneeded[start : start + _KEYS_AT_ONCE]
        # A run holds a key and then looks for its receipt. So gc deletes the receipts first, and reads the
        # holds again before it deletes the data. If a run found a receipt, that second reading sees its hold.
        for receipts in (True, False):
            needed.refresh()
            keys = needed.without_held(kind, keys)
            doomed = [
                entry for key in keys for entry in files[key] if entry.name.endswith(".json") == receipts
            ]
            sweep.delete("shards", folder, doomed)
    if not sweep.unfinished_runs:  # an unfinished run may still be reading the older files
        for key in files.keys() - set(unneeded):
            sweep.delete("shards", folder, _superseded(store, kind, key, files[key]))


def _superseded(store: Store, kind: str, key: str, entries: list[Entry]) -> list[Entry]:
    """Return the old files of a shard that was rebuilt with different bytes, as with another compression."""
    data = [entry for entry in entries if entry.name.endswith(".arrow")]
    if sum(".notes." not in entry.name for entry in data) < 2 or not (shard := store.find(kind, key)):
        return []
    current = {file.name for file in store.files(shard)}
    written = max((entry.modified for entry in entries if entry not in data), default=0)
    return [each for each in data if each.name.partition("/")[2] not in current and each.modified < written]
