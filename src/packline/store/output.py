"""The output folder: versions that never change, and a pointer to the newest."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import msgspec

from packline.errors import PacklineError
from packline.places import Place
from packline.store.files import from_json, read_json, to_json

MANIFEST = "manifest.json"
LATEST = "latest.json"


class Latest(msgspec.Struct, frozen=True):
    fingerprint: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]+\Z")]
    interval_end: datetime
    started: datetime
    run_id: str = ""

    @property
    def order(self) -> tuple[datetime, datetime]:
        return self.interval_end, self.started


@dataclass(frozen=True)
class Output:
    root: Place

    def version(self, fingerprint: str) -> Place:
        return self.root / fingerprint

    def run_folder(self, run_id: str) -> Place:
        return self.root / "runs" / run_id

    def deletion_mark(self, fingerprint: str) -> Place:
        """While this file is there, `packline gc` may be deleting the version, so none of it is reused."""
        return self.root / f".deleting-{fingerprint}.json"

    def is_marked(self, fingerprint: str) -> bool:
        """On a disk this waits for a gc that is deleting, so a mark is that of one that was killed."""
        with self.root.locked():
            return bool(self.deletion_mark(fingerprint).state())

    def latest(self) -> Latest | None:
        return read_json(self.root / LATEST, Latest)

    def publish(self, new: Latest) -> Latest:
        """Point `latest.json` at a version, unless it names one from a later run. Returns what it names."""
        named = new

        def forward(data: bytes | None) -> bytes | None:
            nonlocal named
            old = from_json(self.root / LATEST, data, Latest) if data else None
            stays = old and old.order > new.order and (self.version(old.fingerprint) / MANIFEST).state()
            named = old if old and stays else new
            return to_json(new) if named is new else None

        (self.root / LATEST).swap(forward)
        return named


def find_version(place: Place) -> Place:
    """The version that `place` means: itself, or the latest one of an output folder."""
    latest = Output(place).latest()
    version = Output(place).version(latest.fingerprint) if latest else place
    if (version / MANIFEST).state():
        return version
    if latest:
        raise PacklineError(f"{place / LATEST} names {version}, which is gone. Run the recipe again.")
    raise PacklineError(
        f"{place} holds no finished output. Give a recipe's output.path, after a run has ended."
    )
