"""Clear a store, which many recipes may share: all that no version needs, and no unfinished run holds."""

import re
import socket
from collections import defaultdict

from packline.cleanup.sweep import Sweep, by_folder, moved_along
from packline.errors import PacklineError
from packline.pipeline import STAGES
from packline.places import Place, place_of
from packline.places.base import Entry
from packline.places.disk import DiskPlace
from packline.store.files import read_json
from packline.store.lease import IN_STORE, RUN_ID, Terms, holds_in
from packline.store.output import MANIFEST
from packline.store.shards import KINDS

_STORED = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{30})(\.json|\.[0-9a-f]{16}(\.notes)?\.arrow)")
_RUN_FILE = re.compile(rf"(job|holds-({'|'.join(KINDS)})|{'|'.join(STAGES)})\.json")
_KEYS_AT_ONCE = 1000


class _Needed:
    """The keys that some run holds. It only grows."""

    def __init__(self, store: Place) -> None:
        self._folder = store / "runs"
        self._keys: dict[str, set[str]] = defaultdict(set)
        self._every: set[str] = set()  # kinds
        self.runs = self._list()  # as last seen
        self.honoured: set[str] = set()

    def _list(self) -> dict[str, list[Entry]]:
        found = by_folder(self._folder.walk())
        return {name: sorted(entries) for name, entries in found.items() if re.fullmatch(RUN_ID, name)}

    def honour(self, run_id: str) -> None:
        self.honoured.add(run_id)
        for hold in holds_in(self._folder / run_id):
            if hold.keys is None:
                self._every.add(hold.kind)
            self._keys[hold.kind].update(hold.keys or [])

    def refresh(self) -> None:
        """Honour every run that has written anything since the last look."""
        seen, self.runs = self.runs, self._list()
        for run_id, entries in self.runs.items():
            if not set(entries) <= set(seen.get(run_id, [])):
                self.honour(run_id)

    def without_held(self, kind: str, keys: list[str]) -> list[str]:
        return [] if kind in self._every else [key for key in keys if key not in self._keys[kind]]


def clear_store(store: Place, output: Place, sweep: Sweep) -> None:
    """`output` is the one that has just been cleared."""
    shuffles = by_folder((store / "shuffle").walk())  # before the runs, so that none is of a run not seen
    needed = _Needed(store)
    going: set[str] = set()
    makers: dict[tuple[Place, str], list[tuple[bool, object, str]]] = defaultdict(list)
    for run_id, entries in needed.runs.items():
        terms = read_json(store / "runs" / run_id / IN_STORE, Terms)
        ours = [entry for entry in entries if entry.name == IN_STORE or _RUN_FILE.fullmatch(entry.name)]
        if not (terms and terms.ended) and not sweep.has_expired(ours):
            going.add(run_id)
        elif terms and terms.version and (home := _home_of(terms, store, output, sweep)):
            makers[home, terms.version].append((terms.ended, terms.order, run_id))
    # All the runs that made one version need the same shards.
    for run_id in going | {max(runs)[-1] for runs in makers.values()}:
        needed.honour(run_id)
    sweep.unfinished_runs |= going

    for kind in KINDS:
        _clear_kind(store / kind, kind, needed, sweep)
    needed.refresh()
    for run_id, entries in shuffles.items():
        if re.fullmatch(RUN_ID, run_id) and run_id not in going and sweep.has_expired(entries):
            sweep.delete_scratch(store / "shuffle" / run_id, entries)
    for run_id, entries in needed.runs.items():
        folder = store / "runs" / run_id
        if store.real() != output.real():  # or it has been done
            sweep.delete_expired_scratch(folder, entries)
        if run_id not in needed.honoured:
            sweep.delete(
                "records of runs", folder, [each for each in entries if _RUN_FILE.fullmatch(each.name)]
            )
            sweep.delete("records of runs", folder, [each for each in entries if each.name == IN_STORE])
            if sweep.has_expired(entries) or any(each.name == IN_STORE for each in entries):
                sweep.prune(folder)


def _home_of(terms: Terms, store: Place, output: Place, sweep: Sweep) -> Place | None:
    """The output folder that still has this run's version, or may have."""

    def has_it(folder: Place) -> bool:
        would_be_gone = sweep.dry_run and folder / terms.version in sweep.versions
        return not would_be_gone and bool((folder / terms.version / MANIFEST).state())

    home = moved_along(place_of(terms.output), place_of(terms.store), store)
    if home.real() != output.real():
        try:
            if has_it(home):
                return home
            is_elsewhere = isinstance(home, DiskPlace) and terms.host != socket.gethostname()
            is_unseen = is_elsewhere and home.children() is None
        except (OSError, PacklineError):
            is_unseen = True
        if is_unseen and not has_it(output):
            sweep.unseen_outputs.add(str(home))
            return home
    return output if has_it(output) else None  # it may be that very folder, moved


def _clear_kind(folder: Place, kind: str, needed: _Needed, sweep: Sweep) -> None:
    entries = list(folder.walk())
    sweep.delete_expired_scratch(folder, entries)
    files = defaultdict(list)
    for entry in entries:
        if found := _STORED.fullmatch(entry.name):
            files[found[2]].append(entry)
    unneeded = needed.without_held(kind, list(files))
    for start in range(0, len(unneeded), _KEYS_AT_ONCE):
        keys = unneeded[start : start + _KEYS_AT_ONCE]
        # A run holds a key and then looks for its receipt. So if it found one, the second look sees its hold.
        for receipts in (True, False):
            needed.refresh()
            keys = needed.without_held(kind, keys)
            doomed = [
                entry for key in keys for entry in files[key] if entry.name.endswith(".json") == receipts
            ]
            sweep.delete("shards", folder, doomed)
