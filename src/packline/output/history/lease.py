"""A run's lease tells `packline gc` that the run is alive, which shards it uses and which version it makes.

<store>/runs/<run id>/lease.json         the lease's terms, rewritten every minute while a stage runs
<store>/runs/<run id>/holds-<kind>.json  the keys that the run uses, written before it looks any of them up
<output>/runs/<run id>/.lease.json       a copy of the terms, so that gc can clear an output on its own

Once the run has ended, the same files say what its version needs.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from packline.errors import PacklineError
from packline.output.history.folder import Output
from packline.storage import Place
from packline.storage.documents import read_json, write_json
from packline.store.shards import KINDS

IN_STORE, IN_OUTPUT = "lease.json", ".lease.json"

# Work that nothing has touched for this long is taken to be abandoned. An Airflow task may wait for hours.
EXPIRY_HOURS = 24
LEAST_HOURS = 0.1  # a process that has not renewed its lease for this long is taken to be dead
_RENEW_SECONDS = 60

_write_lock = threading.Lock()


class LeaseInfo(msgspec.Struct, frozen=True):
    store: str
    output: str
    host: str
    interval_end: datetime
    started: datetime
    version: str = ""
    # The files that the run writes in that version, while a manifest may not list them yet.
    files: list[str] = []
    ended: bool = False
    failed: bool = False  # it stopped, and nothing will take it up again unless a person asks
    # The temporary folder that the run's one process keeps locked. Empty for a run of several Airflow tasks.
    process: str = ""

    @property
    def order(self) -> tuple[datetime, datetime]:
        """The sort key by which `latest.json` decides which run is later."""
        return self.interval_end, self.started


class Hold(msgspec.Struct, frozen=True):
    kind: str
    keys: list[str] | None  # None means every key of this kind


@dataclass(frozen=True)
class Lease:
    in_store: Place  # the run's folder in the store
    in_output: Place  # the run's folder in the output

    def take(self, terms: LeaseInfo) -> None:
        # Publishing needs `swap`, so check before any work is done.
        (self.in_output / IN_OUTPUT).require_swap()
        self._write(terms)

    def _write(self, terms: LeaseInfo) -> None:
        write_json(self.in_output / IN_OUTPUT, terms)
        write_json(self.in_store / IN_STORE, terms)

    def update(self, **changes: Any) -> None:
        with _write_lock:
            if (terms := read_json(self.in_store / IN_STORE, LeaseInfo)) is None:
                raise PacklineError(
                    f"{self.in_store / IN_STORE} is gone. The run was idle until `packline gc` cleared it, "
                    "or the store was deleted. Start the run again from export."
                )
            self._write(msgspec.structs.replace(terms, **changes))

    def hold(self, kind: str, keys: Sequence[str] | None) -> None:
        """Protect these keys from gc (all keys if None), replacing the run's earlier hold on this kind."""
        assert kind in KINDS
        write_json(self.in_store / f"holds-{kind}.json", Hold(kind, None if keys is None else list(keys)))

    @contextmanager
    def renewed(self) -> Iterator[None]:
        stop = threading.Event()

        def renew() -> None:
            while not stop.wait(_RENEW_SECONDS):
                with suppress(OSError, PacklineError):  # the run's own writes will hit the same error
                    self.update()

        self.update(failed=False)
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def leases_in(output: Output) -> list[LeaseInfo]:
    runs = list((output.root / "runs").children() or {})
    found = output.root.each(lambda name: read_json(output.run_folder(name) / IN_OUTPUT, LeaseInfo), runs)
    return list(filter(None, found))


def holds_in(run_folder: Place) -> list[Hold]:
    names = [name for name in run_folder.children() or {} if name.startswith("holds-")]
    return [hold for name in names if (hold := read_json(run_folder / name, Hold))]
