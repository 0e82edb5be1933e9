"""The output folder: versions that never change, the pointer to the latest one, and their tags."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import msgspec

from packline.errors import PacklineError
from packline.output.version import MANIFEST
from packline.storage import Place
from packline.storage.documents import from_json, read_json

LATEST = "latest.json"
TAGS = "tags.json"
SUMMARY = "run.json"
RUN_ID = r"\d{8}T\d{6}-[^/]*[0-9a-f]{8}"

Fingerprint = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]+\Z")]


class Latest(msgspec.Struct, frozen=True):
    fingerprint: Fingerprint
    # The next three fields describe the last run that published this version: the end of its data interval,
    # when it was requested, and its id.
    interval_end: datetime
    started: datetime
    run_id: str = ""
    recipe: str = ""  # the name of the recipe that the output belongs to
    recipe_file: str = ""  # a digest of the recipe's path, or empty if a DAG ran the recipe
    previous: str = ""  # the version that was the latest before this one
    moved_by: str = ""  # the DAG run that made this version the latest, or the run id if there was no DAG
    tagged: datetime | None = None  # when `packline tag` set `latest`, if no run has published since

    @property
    def order(self) -> tuple[datetime, datetime]:
        return self.interval_end, self.started


class Tags(msgspec.Struct):
    tags: dict[str, Fingerprint]


class _Summary(msgspec.Struct):
    name: str
    fingerprint: str


@dataclass(frozen=True)
class Output:
    root: Place

    @property
    def exists(self) -> bool:
        """Whether the folder has `latest.json` or a run. Runs that don't publish leave no `latest.json`."""
        if (self.root / LATEST).state():
            return True
        return any(re.fullmatch(RUN_ID, name) for name in (self.root / "runs").children() or {})

    def version(self, fingerprint: str) -> Place:
        return self.root / fingerprint

    def has(self, fingerprint: str) -> bool:
        return bool((self.version(fingerprint) / MANIFEST).state())

    def run_folder(self, run_id: str) -> Place:
        return self.root / "runs" / run_id

    def deletion_mark(self, fingerprint: str) -> Place:
        """Return the file that says `packline gc` may be deleting the version, so runs reuse none of it."""
        return self.root / f".deleting-{fingerprint}.json"

    def is_marked(self, fingerprint: str) -> bool:
        """Whether the version has a deletion mark.

        On a disk this first waits for any gc that is deleting, so a mark there was left by a gc that was
        killed.
        """
        with self.root.locked():
            return bool(self.deletion_mark(fingerprint).state())

    def latest(self) -> Latest | None:
        return read_json(self.root / LATEST, Latest)

    def latest_in(self, data: bytes | None) -> Latest | None:
        """Decode the bytes of `latest.json`. Gives None if the file is absent or damaged."""
        return from_json(self.root / LATEST, data, Latest) if data else None

    def latest_or_raise(self) -> Latest | None:
        """Like `latest`, but raise if the file is damaged, or gc could delete the published version."""
        latest = self.latest()
        if latest is None and (self.root / LATEST).state():
            raise PacklineError(
                f"{self.root / LATEST} is damaged. Run the recipe again, or set it with "
                "`packline tag OUTPUT latest VERSION`."
            )
        return latest

    def recipe_that_made(self, fingerprint: str) -> str:
        for run_id in sorted((self.root / "runs").children() or {}, reverse=True):
            summary = read_json(self.run_folder(run_id) / SUMMARY, _Summary)
            if summary and summary.fingerprint == fingerprint:
                return summary.name
        return ""

    def recipe_of(self, latest: Latest) -> str:
        """Return the name of the recipe that published `latest`.

        Release 0.1.0 wrote the name only in the run's summary.
        """
        if latest.recipe or not latest.run_id:
            return latest.recipe
        summary = read_json(self.run_folder(latest.run_id) / SUMMARY, _Summary)
        return summary.name if summary else ""

    def tags(self) -> dict[str, str]:
        """Map each tag to its version's fingerprint. `latest` is not included."""
        file = self.root / TAGS
        return self.tags_in(file.read_bytes() if file.state() else None)

    def tags_in(self, data: bytes | None) -> dict[str, str]:
        if data is None:
            return {}
        if (found := from_json(self.root / TAGS, data, Tags)) is None:
            # Ignoring the damage would let gc delete the tagged versions.
            raise PacklineError(f"{self.root / TAGS} is damaged. Repair it, or delete it and tag again.")
        return found.tags
