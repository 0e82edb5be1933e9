"""Pad each sample to a multiple of some number of slots, as context parallelism needs."""

from typing import NamedTuple

import numpy as np

from packline.model.samples import Samples
from packline.model.values.arrays import rounded_up


class Padding(NamedTuple):
    multiple: int
    token: int  # the end token, which is how Megatron-Bridge recognizes padding
    label_only: int

    def apply(self, samples: Samples) -> Samples:
        """The padding is not trained. Samples that have no tokens get only their new lengths."""
        if self.multiple == 1:
            return samples
        lengths = rounded_up(samples.lengths - self.label_only, self.multiple) + self.label_only
        at = np.repeat(samples.offsets[1:], lengths - samples.lengths)
        tokens = {
            name: np.insert(each, at, self.token * (name == "ids"))
            for name, each in samples.per_token.items()
        }
        if tokens:
            tokens["is_padding"] = np.insert(np.zeros(len(samples.ids), np.uint8), at, 1)
        return Samples(Samples.of(lengths).offsets, samples.records, tokens, samples.per_sample)


def unpadded(samples: Samples) -> Samples:
    if "is_padding" not in samples.per_token:
        return samples
    real = samples.take(np.arange(len(samples)), samples.unpadded_lengths)
    return Samples(real.offsets, real.records, {"ids": real.ids, "trained": real.trained}, real.per_sample)
