"""Preference pairs as a prompt and two replies, for a trainer that keeps no mask beside them."""

import numpy as np
from numpy.typing import NDArray

from packline.model.arrays import Ints, Runs, gather, offsets_of
from packline.model.samples import Samples

# Where the sides part, one may have a few untrained tokens before its reply: a line break that the other
# side's first token swallowed, or an empty think block. A whole turn is longer.
_MOST_LEAD = 4


def trained_span(samples: Samples) -> tuple[Ints, Ints, Ints]:
    """In each sample, where its trained tokens start and end, and their number.

    One that has none gets an empty span at its end.
    """
    starts, lengths = samples.offsets[:-1], samples.lengths
    trained = Runs(samples.trained)
    # Nothing predicts a sample's first token, so its flag doesn't count.
    first, stop = trained.count_before(starts + 1), trained.count_before(starts + lengths)
    has_any = stop > first
    return (
        np.where(has_any, trained.place_of(first) - starts, lengths),
        np.where(has_any, trained.place_of(stop - 1) + 1 - starts, lengths),
        stop - first,
    )


def prompt_lengths(samples: Samples) -> Ints:
    """For each pair, how many tokens its sides share before either is trained."""
    untrained = trained_span(samples)[0].reshape(-1, 2).min(axis=1)
    chosen, rejected = (
        gather(samples.ids, each, untrained) for each in samples.offsets[:-1].reshape(-1, 2).T
    )
    starts = offsets_of(untrained)[:-1]
    differ_at = np.append(np.flatnonzero(chosen != rejected), len(chosen))
    lengths: Ints = np.minimum(differ_at[np.searchsorted(differ_at, starts)] - starts, untrained)
    return lengths


def needs_a_mask(samples: Samples) -> NDArray[np.bool_]:
    """For each pair, whether to train all that follows its prompt would be to train more than its replies."""
    first, _, count = trained_span(samples)
    prompts = np.repeat(prompt_lengths(samples), 2)
    wrong = (first + count < samples.lengths) | (first - prompts > _MOST_LEAD) | (prompts == 0)
    return np.asarray(wrong.reshape(-1, 2).any(axis=1))
