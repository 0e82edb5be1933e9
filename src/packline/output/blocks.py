"""A row file's list of blocks, which lets any row be fetched and checked without reading the whole file."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from packline.errors import Unreadable
from packline.formats.base import Block
from packline.output.version import RowFile, require_size
from packline.storage import Place, place_of
from packline.storage.documents import checksum, from_json, to_json


class ListedBlock(msgspec.Struct, frozen=True, gc=False):
    rows: int
    ranges: list[tuple[int, int, str]]  # the byte ranges of `Block`, each with the checksum of its bytes


class _BlockList(msgspec.Struct):
    blocks: list[ListedBlock]


def list_blocks(blocks: Iterable[Block], paths: Sequence[Path]) -> bytes:
    """Return the list as JSON. `paths` are a newly written row file and its companions."""

    def checked(path: Path, ends: tuple[int, int]) -> tuple[int, int, str]:
        return *ends, checksum(place_of(path).read_range(*ends))

    return to_json(
        _BlockList([ListedBlock(rows, list(map(checked, paths, ranges))) for rows, ranges in blocks])
    )


def blocks_of(folder: Place, file: RowFile) -> list[ListedBlock]:
    for stored in (file.file, *file.companions):
        require_size(folder, stored)
    place = folder / file.blocks.name
    data = place.read_bytes()
    if hashlib.sha256(data).hexdigest() == file.blocks.sha256 and (
        listed := from_json(place, data, _BlockList)
    ):
        return listed.blocks
    raise Unreadable(f"{place} does not have the checksum of what was written")


def fetch(folder: Place, file: RowFile, block: ListedBlock) -> list[memoryview]:
    """Read each of a block's byte ranges, and check its checksum."""
    parts = []
    for stored, (start, stop, expected) in zip([file.file, *file.companions], block.ranges, strict=False):
        parts.append((folder / stored.name).read_range(start, stop))
        if checksum(parts[-1]) != expected:
            raise Unreadable(f"{folder / stored.name} is damaged between bytes {start:,} and {stop:,}")
    return parts
