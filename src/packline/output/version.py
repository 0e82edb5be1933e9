"""A version's manifest.json. It has its own checksum, so that damage to it is not blamed on other files."""

import hashlib
from functools import cached_property
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from packline.errors import PacklineError, Unreadable
from packline.output.layout import OutputLayout
from packline.plugin_registry import Plugin, installed_plugin
from packline.sharding.load import ShardLoad
from packline.storage import Place
from packline.storage.documents import checksum, read_json, to_json
from packline.trainers.base import Tally
from packline.trainers.training_code import StoredVersion

MANIFEST = "manifest.json"

# The keys that the manifest's checksum leaves out. Sizes and hashes are checked against the files instead.
_NOT_CHECKSUMMED = {"format_version", "checksum", "size", "sha256"}


class StoredFile(Struct, frozen=True):
    name: str  # relative to the version's folder
    size: int
    sha256: str

    @staticmethod
    def of(name: str, data: bytes) -> "StoredFile":
        return StoredFile(name, len(data), hashlib.sha256(data).hexdigest())


class RowFile(Struct, frozen=True):
    file: StoredFile
    companions: list[StoredFile]
    origins: StoredFile
    blocks: StoredFile
    tally: Tally

    @property
    def parts(self) -> list[StoredFile]:
        return [self.file, *self.companions, self.origins, self.blocks]


class StoredImages(Struct, frozen=True):
    """A version's images. Each has a file of its own, which `listing` names."""

    listing: StoredFile
    count: int
    size: int  # the bytes of all the images
    placeholder: str = ""  # what the processor expands into an image's tokens
    processor: dict[str, Any] = {}  # the attributes of the image processor that the recipe changes


class ImageTally(Struct, frozen=True):
    images: int  # an image counts each time that it occurs
    tokens: int


class RecordCounts(Struct, frozen=True):
    """What became of the records: read = kept + rejected + filtered. Truncated records count as kept."""

    read: int
    kept: int
    rejected: dict[str, int]
    filtered: dict[str, int]
    truncated: int
    warnings: dict[str, int] = {}
    # How many kept records had a value replaced, by the kind of value. Absent if nothing was replaced.
    redacted: dict[str, int] | UnsetType = UNSET

    @property
    def sentence(self) -> str:
        rejected, filtered = sum(self.rejected.values()), sum(self.filtered.values())
        fates = f"{self.kept:,} kept, {rejected:,} rejected" + (
            f", {filtered:,} filtered" if filtered else ""
        )
        return f"Read {self.read:,} records: {fates}."


class VersionInput(Struct, frozen=True):
    source: int
    name: str
    lines: int


class Split(Struct, frozen=True):
    tally: Tally
    files: list[RowFile]
    embedding_shards: list[ShardLoad] = []
    images: ImageTally | UnsetType = UNSET

    def locate(self, row: int) -> tuple[RowFile, int]:
        """The file that holds this row of the split, and the row's number in that file."""
        for file in self.files:
            if row < file.tally.rows:
                return file, row
            row -= file.tally.rows
        raise IndexError(row)


class Share(Struct, frozen=True):
    """One source's contribution to a mixed training split."""

    source: str
    token_share_asked: float | None  # None if the mix uses `repeat`
    token_share_reached: float
    tokens: int
    passes: float


class TokenizerName(Struct, frozen=True):
    name: str  # the model's name on the hub, or the last part of a local path
    revision: str | None = None  # the hub's commit


class Version(Struct, frozen=True, dict=True):
    """A version's manifest.json. It holds no time and no folder, so it is the same wherever it is made."""

    fingerprint: str
    settings: dict[str, Any]
    inputs: list[VersionInput]
    records: RecordCounts
    layout: OutputLayout
    splits: dict[str, Split]
    mix: list[Share] = []
    other_files: list[StoredFile] = []  # the card, the vocabulary, and the format's lists of its files
    tokenizer: TokenizerName | None = None  # as named by the run that made the version
    plugins: list[Plugin] = []  # the plugins that were used to make the version
    images: StoredImages | UnsetType = UNSET

    @property
    def row_files(self) -> list[RowFile]:
        return [file for split in self.splits.values() for file in split.files]

    @cached_property
    def input_names(self) -> list[str]:
        """The inputs' names for messages, with their sources if there are several, as names may clash."""
        several = len({each.source for each in self.inputs}) > 1
        return [f"sources[{each.source}], {each.name}" if several else each.name for each in self.inputs]

    def how_to_load(self, folder: str, split: str) -> list[str]:
        files = {name: [each.file.name for each in own.files] for name, own in self.splits.items()}
        layout, chat, pack = self.layout, self.settings["chat"], self.settings["pack"]
        stored = StoredVersion(
            folder,
            layout.file_format,
            files,
            chat["variables"],
            pack["length"],
            layout.record,
            self.images.processor if self.images else None,
        )
        return layout.how_to_load(stored, split)

    @property
    def stored_files(self) -> list[StoredFile]:
        """All the files, apart from the manifest and the images."""
        listing = [self.images.listing] if self.images else []
        return [*(part for file in self.row_files for part in file.parts), *self.other_files, *listing]


def write_version(folder: Place, version: Version) -> None:
    document = msgspec.json.decode(msgspec.json.encode(version))
    document["checksum"] = _checksum(document)
    (folder / MANIFEST).write_bytes(to_json(document), durable=True, within=folder.parent)


def whole_version(folder: Place) -> Version | None:
    """Read a version's manifest, or return None if it is absent or damaged."""
    # Check the raw document, so that the checksum still holds if a later release adds fields to `Version`.
    document = read_json(folder / MANIFEST, dict[str, Any])
    if document is None or document.get("checksum") != _checksum(document):
        return None
    try:
        return msgspec.convert(document, Version)
    except msgspec.ValidationError:
        return None


def read_version(folder: Place) -> Version:
    if (version := whole_version(folder)) is None:
        raise Unreadable(f"{folder / MANIFEST} is damaged, or is not packline's")
    for plugin in version.plugins:
        if plugin.kind in ("trainer", "format") and installed_plugin(plugin.kind, plugin.name) is None:
            raise PacklineError(f"{folder} was written with {plugin}, which is not installed. Install it.")
    if not version.layout.is_known:
        raise PacklineError(f"{folder / MANIFEST} was written by a newer packline. Upgrade to read it.")
    return version


def require_size(folder: Place, file: StoredFile) -> None:
    if (state := (folder / file.name).state()) is None:
        raise Unreadable(f"{folder / file.name} is missing")
    if state.size != file.size:
        raise Unreadable(f"{folder / file.name} has {state.size:,} bytes, but {file.size:,} were written")


def _checksum(document: dict[str, Any]) -> str:
    return checksum(msgspec.json.encode(_checksummed_part(document), order="sorted"))


def _checksummed_part(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _checksummed_part(each) for key, each in value.items() if key not in _NOT_CHECKSUMMED}
    return list(map(_checksummed_part, value)) if isinstance(value, list) else value
