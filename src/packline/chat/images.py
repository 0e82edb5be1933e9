"""Turn each image's placeholder into the tokens that the model's processor gives it.

Some processors add ordinary text, which can merge with its neighbours. So the text is expanded first, with
one soft token for each run. The runs are filled in among the ids:

    template   User:<image>Hi
    expanded   User:<fake><global><image><fake>Hi
    filled     User:<fake><global><image><image><image><image><fake>Hi
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.chat.masking.masks import Tokens
from packline.chat.templates.base import Rendered, dropped
from packline.errors import Rejected
from packline.media.families.base import Family
from packline.model.conventions.keys import IMAGE_MARK
from packline.model.example import Image
from packline.model.example_batch import Chats
from packline.model.reasons import IMAGE_MARKS, TOO_LARGE
from packline.model.sample_images import SampleImages
from packline.model.values.arrays import offsets_of, ranges
from packline.model.values.flags import flags_of, matching
from packline.tokenizers import Tokenizer

MAX_TOKENS = 1 << 21  # for the images of one chat, in all its samples

# A mark where data sets put it and a sentence would not, or the first Qwen-VL's tag around a path.
_LOST_IMAGE = rf"^\s*{IMAGE_MARK}|\n{IMAGE_MARK}\s*$|<img>[^<>\n]+\.(jpe?g|png|webp)</img>"


class ImageRuns(NamedTuple):
    """The runs of soft tokens that one image has."""

    name: str
    number: int
    length: int


class ImageTokens:
    def __init__(self, family: Family, tokenizer: Tokenizer) -> None:
        self._family = family
        self.controls = {text: tokenizer.added[text].id for text in family.tokens}

    def expand(self, rendered: Rendered, images: Sequence[Image]) -> tuple[Rendered, list[ImageRuns]]:
        """`images` are the whole chat's. A sample has the first ones."""
        family, images = self._family, images[: rendered.images]
        *pieces, rest = rendered.text.split(family.placeholder)
        if len(pieces) < len(images):
            raise dropped(f"an image, for which it should print {family.placeholder}")
        if len(pieces) > len(images) or any(family.soft_token in each for each in (*pieces, rest)):
            problem = f"The chat has {family.soft_token} as a token, in a place where it has no image."
            raise Rejected(IMAGE_MARKS, problem, "Remove it, or take it out of the source's special_tokens.")
        expansions = [family.expand(image.width, image.height) for image in images]
        ends = list(accumulate(len(piece) + len(family.placeholder) for piece in pieces))
        growth = [0, *accumulate(len(each.text) - len(family.placeholder) for each in expansions)]

        def moved(position: int) -> int:
            return position + growth[bisect_right(ends, position)]

        expanded = rendered._replace(
            text="".join(piece + each.text for piece, each in zip(pieces, expansions, strict=True)) + rest,
            spans=[(moved(start), moved(end)) for start, end in rendered.spans],
            holes=[(moved(start), moved(end)) for start, end in rendered.holes],
            ends=[each._replace(position=moved(each.position)) for each in rendered.ends],
        )
        return expanded, [
            ImageRuns(image.name, text.count(family.soft_token), length)
            for image, (text, length) in zip(images, expansions, strict=True)
        ]

    def fill(
        self, tokens: Tokens, by_sample: Mapping[int, Sequence[ImageRuns]]
    ) -> tuple[Tokens, SampleImages]:
        """Fill in the runs, and leave every token of an image untrained."""
        names, counts, lengths = zip(*(each for own in by_sample.values() for each in own), strict=True)
        samples = np.repeat(list(by_sample), list(map(len, by_sample.values())))
        ids, offsets, firsts = tokens.ids, offsets_of(tokens.lengths), offsets_of(np.array(counts))
        openers, softs, closers = (np.flatnonzero(ids == self.controls[text]) for text in self._family.tokens)
        softs = softs[np.isin(offsets.searchsorted(softs, side="right") - 1, samples)]
        starts = openers[openers.searchsorted(softs[firsts[:-1]]) - 1]
        ends = closers[closers.searchsorted(softs[firsts[1:] - 1])] + 1

        trained, repeats = tokens.trained.copy(), np.ones(len(ids), np.int64)
        trained[ranges(starts, ends - starts)] = False
        repeats[softs] = np.repeat(lengths, counts)
        moved = offsets_of(repeats)
        reply_ends = {
            n: (np.sign(own) * (moved[offsets[n] + np.abs(own)] - moved[offsets[n]])).tolist() if own else own
            for n, own in tokens.reply_ends.items()
        }
        filled = Tokens(ids.repeat(repeats), trained.repeat(repeats), np.diff(moved[offsets]), reply_ends)
        origins = moved[offsets[samples]]
        return filled, SampleImages(samples, pa.array(names), moved[starts] - origins, moved[ends] - origins)


def require_few_tokens(samples: Sequence[Sequence[ImageRuns]]) -> None:
    if sum(each.number * each.length for own in samples for each in own) > MAX_TOKENS:
        problem = f"The chat's images take over {MAX_TOKENS:,} tokens."
        raise Rejected(TOO_LARGE, problem, "Split the chat, or lower the size under the recipe's `images`.")


def marks_without_images(chats: Chats) -> dict[int, Rejected]:
    """Reject the chats that have lost their image, since a model would learn to describe nothing."""
    is_marked = matching(chats.contents, _LOST_IMAGE) & flags_of(pc.equal(chats.roles, "user"))
    remedy = "Remove the mark, or put the image in a column that the source reads, such as `images`."
    error = Rejected(
        IMAGE_MARKS, "A question has a mark for an image, but the record gives no image.", remedy
    )
    return dict.fromkeys(
        np.flatnonzero(chats.with_any(is_marked) & ~chats.with_any(chats.has("images"))).tolist(), error
    )
