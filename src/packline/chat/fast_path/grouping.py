"""Group a batch's chats by shape, without a Python loop over the chats.

A content's core is what `str.strip` leaves of it. Its outline is the rest, with `CORE` in the core's place:

    " Hello there⏎"    core "Hello there"    outline " x⏎"
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.model.example_batch import WHITESPACE, Chats
from packline.model.values.arrays import Ints, offsets_of

CORE = "x"

_CODES = np.dtype([("role", np.int32), ("is_context", np.int32), ("outline", np.int32)])  # of one message


class Group(NamedTuple):
    roles: tuple[str, ...]
    context: tuple[int, ...]  # the replies that are context only
    outlines: tuple[str, ...]
    positions: Ints  # the batch positions of the chats with these roles, context and outlines


def cores_of(chats: Chats) -> pa.Array:
    return pc.utf8_trim(chats.contents, WHITESPACE)


def outline_of(content: str) -> str:
    return content.replace(core, CORE, 1) if (core := content.strip()) else content


def groups_of(
    chats: Chats, cores: pa.Array, is_context: NDArray[np.bool_], positions: Ints, fewest: int
) -> Iterator[Group]:
    """Yield each group of at least `fewest` chats at these positions. `is_context` goes by message."""
    roles = chats.roles.dictionary_encode()
    role_names = roles.dictionary.to_pylist()
    codes = np.zeros(len(roles), _CODES)
    codes["role"] = roles.indices
    codes["is_context"] = is_context
    codes["outline"], outlines = _outlines(chats.contents, cores)

    shapes = _shape_numbers(codes, chats.offsets)[positions]
    order = np.argsort(shapes, kind="stable")
    starts = offsets_of(counts := np.bincount(shapes))
    for shape in np.flatnonzero(counts >= fewest).tolist():
        alike = positions[order[starts[shape] : starts[shape + 1]]]
        first = codes[chats.offsets[alike[0]] : chats.offsets[alike[0] + 1]]
        yield Group(
            tuple(role_names[code] for code in first["role"].tolist()),
            tuple(np.flatnonzero(first["is_context"]).tolist()),
            tuple(outlines[code] for code in first["outline"].tolist()),
            alike,
        )


def _outlines(contents: pa.Array, cores: pa.Array) -> tuple[NDArray[np.int32], list[str]]:
    """Return each content's outline as an index, and the list of outlines. Most outlines are just `CORE`."""
    core_sizes, sizes = (pc.binary_length(each).to_numpy() for each in (cores, contents))
    odd = np.flatnonzero((core_sizes != sizes) | (sizes == 0))
    codes, known = np.zeros(len(contents), np.int32), {CORE: 0}
    codes[odd] = [known.setdefault(outline_of(each), len(known)) for each in contents.take(odd).to_pylist()]
    return codes, list(known)


def _shape_numbers(codes: NDArray[np.void], offsets: Ints) -> NDArray[np.int32]:
    """Number the chats so that equal codes get equal numbers. Arrow compares the codes as bytes."""
    buffers = [None, pa.py_buffer(offsets * codes.itemsize), pa.py_buffer(codes.view(np.uint8))]
    strings = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    numbers: NDArray[np.int32] = strings.dictionary_encode().indices.to_numpy()
    return numbers
