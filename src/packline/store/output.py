"""The output folder: versions that never change, and a pointer to the newest."""

import fcntl
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from packline.errors import PacklineError
from packline.store.files import read_json, write_json

MANIFEST = "manifest.json"


class Latest(msgspec.Struct, frozen=True):
    fingerprint: str
    interval_end: datetime
    started: datetime


@dataclass(frozen=True)
class Output:
    root: Path

    def version(self, fingerprint: str) -> Path:
        return self.root / fingerprint

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def latest(self) -> Latest | None:
        latest = read_json(self.root / "latest.json", Latest)
        return latest if latest and re.fullmatch("[0-9a-f]+", latest.fingerprint) else None

    def publish(self, new: Latest) -> Latest:
        """Point `latest.json` at a version, unless it names one from a later run. Returns what it names."""
        with (self.root / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            old = self.latest()
            if old and (old.interval_end, old.started) > (new.interval_end, new.started):
                return old
            write_json(self.root / "latest.json", new, durable=True)
            return new


def find_version(path: Path) -> Path:
    """The version that `path` means: itself, or the latest one of an output folder."""
    latest = Output(path).latest()
    version = Output(path).version(latest.fingerprint) if latest else path
    if (version / MANIFEST).is_file():
        return version
    if latest:
        raise PacklineError(f"{path}/latest.json names {version}, which is gone. Run the recipe again.")
    raise PacklineError(
        f"{path} holds no finished output. Give a recipe's output.path, after a run has ended."
    )
