"""Arrays split over a mesh of devices."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packline.errors import ArgumentError, RecipeError, whole_number
from packline.packing.shuffle import hashes

Floats = NDArray[np.float64]

_HASHED_AT_ONCE = 1 << 16


@dataclass(frozen=True, init=False, repr=False)
class Mesh:
    """Devices in a grid with named axes. They are numbered in row-major order:

    Mesh({"data": 2, "model": 3})      0 1 2
                                       3 4 5
    """

    names: tuple[str, ...]
    shape: tuple[int, ...]

    def __init__(self, axes: Mapping[str, int]) -> None:
        if not isinstance(axes, Mapping) or not all(isinstance(name, str) for name in axes):
            raise ArgumentError(f"The mesh is {axes!r:.60}. Give names and sizes, like {{'data': 2}}.")
        shape = (whole_number(f"The size of mesh axis {name!r}", size, 1) for name, size in axes.items())
        object.__setattr__(self, "names", tuple(axes))
        object.__setattr__(self, "shape", tuple(shape))

    def __repr__(self) -> str:
        return f"Mesh({dict(zip(self.names, self.shape, strict=True))})"

    @property
    def size(self) -> int:
        """The number of devices."""
        return math.prod(self.shape)


@dataclass(frozen=True, init=False)
class Layout:
    """For each axis of an array, the mesh axis that it is split over, or None.

    Devices along a mesh axis that is not named hold the same part.
    """

    mesh: Mesh
    axes: tuple[str | None, ...]

    def __init__(self, mesh: Mesh, axes: Iterable[str | None]) -> None:
        if not isinstance(mesh, Mesh) or isinstance(axes, str) or not isinstance(axes, Iterable):
            raise ArgumentError("Give a mesh and a list, as in Layout(Mesh({'data': 2}), ['data', None]).")
        object.__setattr__(self, "mesh", mesh)
        object.__setattr__(self, "axes", tuple(axes))
        for name in self.axes:
            if name is not None and name not in mesh.names:
                raise ArgumentError(f"{name!r:.40} is not an axis of {mesh}. Give one of those, or None.")
            if name is not None and self.axes.count(name) > 1:
                raise ArgumentError(f"The mesh axis {name!r} is used twice. Split only one axis over it.")

    def split(self, array: ArrayLike, *, sparse: bool = False) -> list[Any]:
        """One part for each device: a view of `array`, or with `sparse`, a SciPy COO array."""
        whole = np.asanyarray(array)
        if whole.dtype == object and not whole.ndim:  # NumPy wraps a dict or a sparse matrix this way
            raise ArgumentError(f"A {type(array).__name__} can't be split. Give one dense array.")
        parts = [_view(whole, part_of(self, whole.shape, device)) for device in range(self.mesh.size)]
        return list(map(_sparse, parts)) if sparse else parts

    def join(self, parts: Iterable[Any]) -> NDArray[Any]:
        """The inverse of `split`. Devices that should hold the same part must do so."""
        arrays = [np.asarray(part.toarray() if hasattr(part, "toarray") else part) for part in parts]
        if len(arrays) != self.mesh.size:
            raise ArgumentError(
                f"There are {len(arrays)} parts, but {self.mesh} has {self.mesh.size} devices. "
                "Give one part for each device."
            )
        first = arrays[0]
        shape = tuple(
            size * count for size, count in zip(first.shape, _piece_counts(self, first.shape), strict=True)
        )
        whole = np.empty(shape, np.result_type(*{each.dtype for each in arrays}))
        holders: dict[tuple[int, ...], int] = {}
        for device, part in enumerate(arrays):
            if part.shape != first.shape:
                raise ArgumentError(
                    f"Part {device} has the shape {part.shape}, and part 0 {first.shape}. Give equal parts."
                )
            place = part_of(self, shape, device)
            holder = holders.setdefault(tuple(each.start for each in place), device)
            if holder == device:
                whole[place] = part
            elif not _same(part, arrays[holder]):
                raise ArgumentError(
                    f"Parts {holder} and {device} differ, but under {self} they are copies of one part. "
                    "Check the layout, and that the parts are in the order of the devices."
                )
        return whole

    @overload
    def uniform(self, shape: Sequence[int], seed: int | Sequence[int]) -> list[Floats]: ...

    @overload
    def uniform(self, shape: Sequence[int], seed: int | Sequence[int], *, device: int) -> Floats: ...

    def uniform(
        self, shape: Sequence[int], seed: int | Sequence[int], *, device: int | None = None
    ) -> list[Floats] | Floats:
        """Each device's part of a random array in [0, 1). The array depends only on `shape` and `seed`.

        With `device`, only that device's part is returned, and the whole array is never computed.
        """
        sizes = [whole_number("A size in shape", size, 0) for size in _listed(shape)]
        stream = f"uniform {[whole_number('seed', each) for each in _listed(seed)]}"
        if math.prod(sizes) >= 1 << 63:
            raise ArgumentError(f"The shape {tuple(sizes)} has 2**63 values or more. Give a smaller one.")
        if device is None:
            return self.split(_uniform(sizes, [slice(0, size) for size in sizes], stream))
        return _uniform(sizes, part_of(self, sizes, device), stream)


def part_of(layout: Layout, shape: Sequence[int], device: int) -> tuple[slice, ...]:
    """Where a device's part lies in an array of this shape."""
    mesh = layout.mesh
    device = whole_number("device", device, 0, mesh.size - 1)
    coordinates = dict(zip(mesh.names, np.unravel_index(device, mesh.shape), strict=True))
    slices = []
    for axis, count in enumerate(_piece_counts(layout, shape)):
        name, (step, left_over) = layout.axes[axis], divmod(shape[axis], count)
        if left_over:
            raise ArgumentError(
                f"Axis {axis} of the shape {tuple(shape)} does not divide over the {count} devices of mesh "
                f"axis {name!r}. Make it a multiple of {count}."
            )
        start = 0 if name is None else step * int(coordinates[name])
        slices.append(slice(start, start + step))
    return tuple(slices)


def _piece_counts(layout: Layout, shape: Sequence[int]) -> list[int]:
    """The number of pieces that each axis of the array is cut into. A scalar fits any layout."""
    if shape and len(shape) != len(layout.axes):
        raise ArgumentError(
            f"The layout names {len(layout.axes)} axes, but the shape {tuple(shape)} has {len(shape)}. "
            "Give a mesh axis or None for each."
        )
    sizes = dict(zip(layout.mesh.names, layout.mesh.shape, strict=True))
    return [1 if name is None else sizes[name] for name in layout.axes[: len(shape)]]


def _view(array: NDArray[Any], place: tuple[slice, ...]) -> NDArray[Any]:
    return array[place] if place else array.view()  # indexing with () would return a copy of the scalar


def _listed(values: Any) -> Iterable[object]:
    return values if np.iterable(values) else [values]


def _same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return bool(((one == other) | ((one != one) & (other != other))).all())  # NaN is not equal to itself


def _uniform(shape: Sequence[int], place: Sequence[slice], stream: str) -> Floats:
    """Compute one part of the random array. Each value is a hash of its position in the whole array."""
    positions = np.zeros((), np.int64)
    for size, each in zip(shape, place, strict=True):
        positions = positions[..., None] * size + np.arange(each.start, each.stop)
    flat = positions.reshape(-1)
    values = flat.view(np.float64)  # reuse the memory, since one part may take most of a host's RAM
    for start in range(0, len(flat), _HASHED_AT_ONCE):
        some = slice(start, start + _HASHED_AT_ONCE)
        values[some] = (hashes(flat[some], stream) >> np.uint64(11)) * 2.0**-53
    return values.reshape(positions.shape)


def _sparse(part: NDArray[Any]) -> Any:
    try:
        from scipy.sparse import coo_array
    except ImportError:
        raise RecipeError("sparse=True needs SciPy. Install it with `pip install scipy`.") from None
    try:
        return coo_array(part)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"SciPy has no sparse array of shape {part.shape} and type {part.dtype} ({error}). "
            "Leave sparse out."
        ) from None
