"""A version's images: a file for each, and a list of them. A row names an image by its place in the list."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from packline.errors import Unreadable
from packline.media.headers import is_named
from packline.model.sample_images import IMAGE_PATH, SampleImages, image_path
from packline.model.samples import Samples
from packline.output.read_back import intact
from packline.output.version import StoredImages
from packline.storage import Place

LISTING = "images.list"
# One row for each distinct image, in the order of their names.
IMAGES = pa.schema(
    [("name", pa.string()), *((name, pa.int32()) for name in ("size", "width", "height", "tokens"))]
)

_CHECKED_AT_ONCE = 500


class ImageList:
    def __init__(self, folder: Place, stored: StoredImages) -> None:
        self._folder, self._stored = folder, stored

    def __reduce__(self) -> tuple[type, tuple[Place, StoredImages]]:
        return ImageList, (self._folder, self._stored)

    @cached_property
    def table(self) -> pa.RecordBatch:
        with intact(self._folder, self._stored.listing) as path:
            return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)

    def numbered(self, samples: Samples) -> Samples:
        """The samples with their images' numbers in place of their names."""
        images, names = SampleImages.of(samples), self.table["name"]
        numbers = [bisect_left(names, name, key=str) for name in images.keys.to_pylist()]
        return images._replace(keys=pa.array(numbers, pa.int64())).onto(samples)

    def labelled(self, samples: Samples) -> Samples:
        """The samples with a path and a size, for people, in place of each image's number."""
        images = SampleImages.of(samples)
        listed = self.table.take(images.keys).to_pylist() if len(images.keys) else []
        labels = [label(image_path(each["name"]), each["width"], each["height"]) for each in listed]
        return images._replace(keys=pa.array(labels, pa.string())).onto(samples)

    def read(self, number: int) -> bytes:
        return _read(self._folder, self.table["name"][number].as_py())


def check_images(folder: Place, stored: StoredImages, map_tasks: Callable[..., list[list[str]]]) -> list[str]:
    """Read every image, and say what is wrong. `map_tasks` is an engine's `map`."""
    try:
        names = ImageList(folder, stored).table["name"]
    except Unreadable as error:
        return [str(error)]
    tasks = [
        names.take(np.arange(start, min(start + _CHECKED_AT_ONCE, len(names))))
        for start in range(0, len(names), _CHECKED_AT_ONCE)
    ]
    found = map_tasks("verify (images)", partial(problems_with, folder), tasks)
    return [problem for own in found for problem in own if problem]


def problems_with(folder: Place, names: pa.Array) -> list[str]:
    """For each of these images, what is wrong with its file, or ""."""

    def problem(name: str) -> str:
        try:
            _read(folder, name)
        except Unreadable as error:
            return str(error)
        return ""

    return folder.each(problem, names.to_pylist())


def label(path: str, width: int, height: int) -> str:
    return f"{path}, {width}×{height}"


def _read(folder: Place, name: str) -> bytes:
    if not IMAGE_PATH.fullmatch(image_path(name)):
        raise Unreadable(f"{folder / LISTING} has a name that is not an image's")
    place = folder / image_path(name)
    try:
        data = place.read_bytes()
    except FileNotFoundError:
        raise Unreadable(f"{place} is missing") from None
    if not is_named(data, name):
        raise Unreadable(f"{place} does not have the checksum of what was written")
    return data
