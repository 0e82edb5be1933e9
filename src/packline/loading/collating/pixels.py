"""Run a model's processor on a version's images, and check that it gives the tokens that are stored."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.errors import ArgumentError
from packline.loading.batches import reading
from packline.media.headers import blank, decoded
from packline.output.history.reader_holds import VersionHold
from packline.output.images import ImageList
from packline.output.version import StoredImages
from packline.storage import Place

Ids = NDArray[np.int64]

_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")


class PlacedImage(NamedTuple):
    number: int
    start: int  # in its sample
    end: int


class Processed(NamedTuple):
    ids: list[Ids]  # each image's tokens
    types: dict[str, list[Ids]]  # the processor's other values for those tokens
    pixels: dict[str, Any]


class Pixels:
    def __init__(self, folder: Place, stored: StoredImages, processor: Any) -> None:
        """Tries the processor on the images of the most extreme sizes. Each batch is checked too."""
        if not hasattr(processor, "image_processor"):
            raise ArgumentError(
                f"{folder} has images, so the collator needs the model's processor. Give AutoProcessor's, as "
                "in Collator(output, processor)."
            )
        self._stored, self._processor, self._list = stored, processor, ImageList(folder, stored)
        with reading():
            self._hold = VersionHold(folder)  # images are read as the training goes on, so gc must wait
            widths, heights, tokens = (
                self._list.table[key].to_numpy() for key in ("width", "height", "tokens")
            )
        tried = self._process([blank(64, 64)])
        orders = (widths * heights, widths / heights) if stored.count else ()
        for number in {int(pick(each)) for each in orders for pick in (np.argmin, np.argmax)}:
            count = len(self._process([blank(widths[number], heights[number])]).ids[0])
            if count != tokens[number]:
                raise self._differs(number, count)
        self._types, self.has_planes = list(tried.types), "image_grid_thw" in tried.pixels
        self.may_change_masks = bool(self._types) and not self.has_planes  # as Gemma's token types do

    def arguments(
        self, samples: Sequence[tuple[Ids, Sequence[PlacedImage]]], filled: NDArray[np.bool_]
    ) -> dict[str, Any]:
        """What the model needs beside these samples' ids. `filled` shows their places in the batch."""
        lengths = [len(ids) for ids, _ in samples]
        starts = np.cumsum([0, *lengths])
        images = [
            (ids, image, start) for (ids, own), start in zip(samples, starts, strict=False) for image in own
        ]
        with reading():
            loaded = [decoded(self._list.read(image.number)) for _, image, _ in images]
        made = self._process(loaded) if loaded else Processed([], {}, {})
        per_token = {name: np.zeros(starts[-1], np.int64) for name in self._types}
        for n, (ids, image, start) in enumerate(images):
            if not np.array_equal(made.ids[n], ids[image.start : image.end]):
                raise self._differs(image.number, len(made.ids[n]))
            for name, values in per_token.items():
                values[start + image.start : start + image.end] = made.types[name][n]
        if self.has_planes:
            grids = np.asarray(made.pixels.get("image_grid_thw", np.zeros((0, 3), np.int64)))
            sides = iter(grids[:, 1:] // self._processor.image_processor.merge_size)
            planes = [_planes(len(ids), [(each, next(sides)) for each in own]) for ids, own in samples]
            per_token["position_ids"] = np.hstack(planes)
        laid_out = {
            name: np.zeros(each.shape[:-1] + filled.shape, np.int64) for name, each in per_token.items()
        }
        for name, values in per_token.items():
            laid_out[name][..., filled] = values
        return made.pixels | laid_out

    def _process(self, images: list[Any]) -> Processed:
        text, nested = [self._stored.placeholder] * len(images), [[each] for each in images]
        try:
            made = self._processor(text=text, images=nested, padding=False, add_special_tokens=False)
        except ValueError as error:
            problem = f"The processor refuses the output's images ({error!s:.200})."
            raise ArgumentError(f"{problem} {self._remedy}") from None
        made.pop("attention_mask", None)
        spans = list(map(self._span, made["input_ids"]))

        def of_images(name: str) -> list[Ids]:
            return [np.asarray(row[span]) for row, span in zip(made.pop(name), spans, strict=True)]

        ids, types = of_images("input_ids"), {name: of_images(name) for name in _TOKEN_TYPES if name in made}
        return Processed(ids, types, dict(made.convert_to_tensors("pt")))

    def _span(self, ids: Sequence[int]) -> slice:
        """Where an image's own tokens are. Gemma 3 puts line breaks around them."""
        before, after = (len(list(takewhile(self._is_blank, each))) for each in (ids, reversed(ids)))
        return slice(before, len(ids) - after)

    def _is_blank(self, token: int) -> bool:
        return not self._processor.tokenizer.decode([token]).strip()

    def _differs(self, number: int, count: int) -> ArgumentError:
        [image] = self._list.table[number : number + 1].to_pylist()
        found = f"{count:,}" if count != image["tokens"] else "others"
        return ArgumentError(
            f"An image of {image['width']:,} by {image['height']:,} pixels has {image['tokens']:,} tokens "
            f"in the output, but the processor gives {found}. {self._remedy}"
        )

    @property
    def _remedy(self) -> str:
        lines = [
            f"processor.image_processor.{name} = {value!r}" for name, value in self._stored.processor.items()
        ]
        own = "Give the processor of the model that the recipe's tokenizer.path names"
        if lines:
            return f"{own}, after `{'; '.join(lines)}`."
        return f"{own}. To change the size of images, set it under the recipe's `images`, and run again."


def _planes(length: int, images: Sequence[tuple[PlacedImage, Ids]]) -> Ids:
    """Qwen's positions for one sample. Each image comes with its rows and columns. For an image of 2 by 3:

    tokens   a [ i i i i i i ] b
    plain    0 1 2 3 4 5 6 7 8 9     only this plane keeps packed samples apart
    time     0 1 2 2 2 2 2 2 5 6
    height   0 1 2 2 2 3 3 3 5 6
    width    0 1 2 3 4 2 3 4 5 6
    """
    planes = np.tile(np.arange(length), (4, 1))
    for image, (rows, columns) in images:
        first, end = image.start + 1, image.end - 1
        planes[1:, first:end] = planes[1, first] + np.indices((1, rows, columns)).reshape(3, -1)
        planes[1:, end:] -= rows * columns - max(rows, columns)
    return planes
