"""Sort a batch's chats by their shape, with no Python for each chat.

A content's core is what `str.strip` leaves of it. Its outline is the rest, with `CORE` in the core's place:

    " Hello there⏎"    core "Hello there"    outline " x⏎"
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.chat.batch import Batch
from packline.model.arrays import Ints
from packline.tokenizers.base import Finder

CORE = "x"

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_CODES = np.dtype([("role", np.int32), ("is_off", np.int32), ("outline", np.int32)])  # of one message


class Group(NamedTuple):
    roles: tuple[str, ...]
    switched_off: tuple[int, ...]
    outlines: tuple[str, ...]
    positions: Ints  # of the chats that have those three


def cores_of(batch: Batch) -> pa.Array:
    return pc.utf8_trim(batch.contents, _WHITESPACE)


def outline_of(content: str) -> str:
    return content.replace(core, CORE, 1) if (core := content.strip()) else content


def groups_of(batch: Batch, cores: pa.Array, positions: Ints) -> Iterator[Group]:
    """Of the chats at these positions."""
    roles = batch.roles.dictionary_encode()
    role_names = roles.dictionary.to_pylist()
    codes = np.zeros(len(roles), _CODES)
    codes["role"] = roles.indices
    for position, replies in batch.switched_off.items():
        codes["is_off"][batch.offsets[position] + np.array(replies)] = 1
    codes["outline"], outlines = _outlines(batch.contents, cores)

    shapes = _numbered(codes, batch.offsets)[positions]
    order = np.argsort(shapes, kind="stable")
    for alike in np.split(positions[order], np.flatnonzero(np.diff(shapes[order])) + 1):
        first = codes[batch.offsets[alike[0]] : batch.offsets[alike[0] + 1]]
        yield Group(
            tuple(role_names[code] for code in first["role"].tolist()),
            tuple(np.flatnonzero(first["is_off"]).tolist()),
            tuple(outlines[code] for code in first["outline"].tolist()),
            alike,
        )


def _outlines(contents: pa.Array, cores: pa.Array) -> tuple[NDArray[np.int32], list[str]]:
    """For each content, the place of its outline in the list. Most are all core."""
    core_sizes, sizes = (pc.binary_length(each).to_numpy() for each in (cores, contents))
    odd = np.flatnonzero((core_sizes != sizes) | (sizes == 0))
    codes, known = np.zeros(len(contents), np.int32), {CORE: 0}
    codes[odd] = [known.setdefault(outline_of(each), len(known)) for each in contents.take(odd).to_pylist()]
    return codes, list(known)


def _numbered(codes: NDArray[np.void], offsets: Ints) -> NDArray[np.int32]:
    """One number for each chat, the same for those with the same codes. Arrow compares them as bytes."""
    buffers = [None, pa.py_buffer(offsets * codes.itemsize), pa.py_buffer(codes.view(np.uint8))]
    strings = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    numbers: NDArray[np.int32] = strings.dictionary_encode().indices.to_numpy()
    return numbers


def without_triggers(batch: Batch, triggers: Finder) -> NDArray[np.bool_]:
    """For each chat, whether no content holds one. Most lack even a trigger's first byte."""
    _, edges, data = batch.contents.buffers()
    offsets = np.frombuffer(edges, np.int32, len(batch.contents) + 1, 4 * batch.contents.offset)
    text, is_first_byte = np.frombuffer(data, np.uint8, offsets[-1]), np.zeros(offsets[-1], np.bool_)
    for byte in {first.encode()[0] for first in triggers.firsts}:
        is_first_byte |= text == byte
    counts = np.diff(np.flatnonzero(is_first_byte).searchsorted(offsets))  # in each content
    suspects = np.flatnonzero(counts)
    holds_one = [bool(triggers.search(each)) for each in batch.contents.take(suspects).to_pylist()]
    is_free = np.ones(batch.size, np.bool_)
    is_free[batch.offsets.searchsorted(suspects[np.array(holds_one, np.bool_)], side="right") - 1] = False
    return is_free
