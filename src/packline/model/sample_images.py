"""Where the images are in samples, and the paths that they get in a version."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.model.samples import Samples
from packline.model.values.arrays import Ints

IMAGE_PATH = re.compile(r"images/([0-9a-f]{2})/\1[0-9a-f]{30}\.[a-z]+")


def image_path(name: str) -> str:
    """An image's path in a version. There are 256 folders, so that each stays quick to list."""
    return f"images/{name[:2]}/{name}"


class SampleImages(NamedTuple):
    """The column `images` of `Samples`, with one entry for each image, in order.

    An image takes the tokens from its start up to its end, which count from the sample's first token. They
    include the tokens that open and close the image.
    """

    samples: Ints
    keys: pa.Array  # each image's `name`. In a version's rows, its number instead
    starts: Ints
    ends: Ints

    @staticmethod
    def of(samples: Samples) -> "SampleImages":
        if (column := samples.per_sample.get("images")) is None:
            none = np.zeros(0, np.int64)
            return SampleImages(none, pa.array([], pa.string()), none, none)
        keys, starts, ends = column.flatten().flatten()
        return SampleImages(
            pc.list_parent_indices(column).to_numpy(), keys, starts.to_numpy(), ends.to_numpy()
        )

    def onto(self, samples: Samples) -> Samples:
        """The samples with these images. Without any image, they have no such column."""
        if not len(self.keys):
            return samples.without("images")
        images = pa.StructArray.from_arrays([self.keys, self.starts, self.ends], ["key", "start", "end"])
        offsets = self.samples.searchsorted(np.arange(len(samples) + 1)).astype(np.int32)
        return samples.with_columns(images=pa.ListArray.from_arrays(offsets, images))

    @property
    def tokens(self) -> int:
        return int((self.ends - self.starts).sum())


def outside_images(samples: Samples, lengths: Ints) -> Ints:
    """Shorten each of these lengths that ends inside an image, so that it ends before the image."""
    images, shortened = SampleImages.of(samples), lengths.copy()
    is_cut = (images.starts < lengths[images.samples]) & (lengths[images.samples] < images.ends)
    shortened[images.samples[is_cut]] = images.starts[is_cut]
    return shortened


def without_cut_images(samples: Samples) -> Samples:
    """Drop the images that lie past the end of a truncated sample."""
    images = SampleImages.of(samples)
    stay = np.flatnonzero(images.ends <= samples.lengths[images.samples])
    return SampleImages(*(column.take(stay) for column in images)).onto(samples)
