"""The columns that say which images a row has, and where. For two images in a row that may have three:

input_ids      a [ i i ] B c [ i ] D
image_numbers  7 2 -1        positions in the version's list of images
image_starts   1 7 -1
image_ends     5 10 -1
"""

import numpy as np
import pyarrow as pa

from packline.formats.base import require
from packline.model.rows import Rows
from packline.model.sample_images import SampleImages
from packline.model.samples import Samples
from packline.model.values.arrays import offsets_of, ranges
from packline.trainers.base import ColumnSpec, RowSpec
from packline.trainers.columns import lists, values_of

IMAGE_COLUMNS = ("image_numbers", "image_starts", "image_ends")
NO_IMAGE = -1


def image_columns(spec: RowSpec) -> dict[str, ColumnSpec]:
    column = ColumnSpec(spec.most_images, NO_IMAGE, per_sample=True)
    return dict.fromkeys(IMAGE_COLUMNS, column) if spec.most_images else {}


def encode_images(rows: Rows, spec: RowSpec, *, padded: bool) -> dict[str, pa.Array]:
    """A row that is not padded still has one value, since no format holds an empty list."""
    if not spec.most_images:
        return {}
    images = SampleImages.of(rows.samples)
    counts = np.bincount(rows.numbers[images.samples], minlength=len(rows))
    offsets = offsets_of(np.maximum(counts, spec.most_images if padded else 1))
    origins = rows.starts(rows.samples.lengths)[images.samples]
    values = np.full((3, offsets[-1]), NO_IMAGE, np.int32)
    values[:, ranges(offsets[:-1], counts)] = (
        images.keys.to_pylist(),
        origins + images.starts,
        origins + images.ends,
    )
    return {name: lists(each, offsets) for name, each in zip(IMAGE_COLUMNS, values, strict=True)}


def decode_images(batch: pa.RecordBatch, rows: Rows, samples: Samples, spec: RowSpec) -> Samples:
    """Give the decoded `samples` of these rows their images."""
    if not spec.most_images:
        return samples
    numbers, starts, ends = (values_of(batch, name).astype(np.int64) for name in IMAGE_COLUMNS)
    origins = np.repeat(rows.offsets[:-1], np.diff(batch[IMAGE_COLUMNS[0]].offsets))
    numbers, starts, ends = (
        each[numbers != NO_IMAGE] for each in (numbers, origins + starts, origins + ends)
    )
    owners = samples.offsets.searchsorted(starts, side="right") - 1
    require(
        (starts < ends).all() and (ends <= samples.offsets[owners + 1]).all(),
        "an image is not within a sample",
    )
    require(not samples.trained[ranges(starts, ends - starts)].any(), "an image's token is trained")
    firsts = samples.offsets[owners]
    return SampleImages(owners, pa.array(numbers), starts - firsts, ends - firsts).onto(samples)
