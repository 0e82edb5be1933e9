"""Split a pair or a labelled chat into its prompt and its replies, for a trainer that stores no loss mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from packline.model.samples import Samples
from packline.model.values.arrays import Ints, Runs, gather, offsets_of

# After the prompt, a side may have a few untrained tokens before its reply: a line break that the other
# side's first token swallowed, or an empty think block. A whole turn is longer.
_MAX_UNTRAINED_GAP = 4


def trained_span(samples: Samples) -> tuple[Ints, Ints, Ints]:
    """Return where each sample's trained tokens start and end, and how many there are.

    A sample with no trained token gets an empty span at its end.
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


def _by_record(samples: Samples, values: NDArray[Any]) -> NDArray[Any]:
    """A row for each record: of two values for a pair, and else of one."""
    return values.reshape(samples.record_count, len(samples) // (samples.record_count or 1) or 1)


def prompt_lengths(samples: Samples) -> Ints:
    """For each record, how many tokens its sides share before any is trained."""
    untrained = _by_record(samples, trained_span(samples)[0]).min(axis=1)
    firsts = _by_record(samples, samples.offsets[:-1])
    chosen, dispreferred = (gather(samples.ids, firsts[:, side], untrained) for side in (0, -1))
    starts = offsets_of(untrained)[:-1]
    differ_at = np.append(np.flatnonzero(chosen != dispreferred), len(chosen))
    lengths: Ints = np.minimum(differ_at[np.searchsorted(differ_at, starts)] - starts, untrained)
    return lengths


def needs_a_mask(samples: Samples) -> NDArray[np.bool_]:
    """For each record, whether more than its replies follows its prompt, and so would be trained wrongly."""
    first, _, count = trained_span(samples)
    prompts = prompt_lengths(samples)[samples.records]
    wrong = (first + count < samples.lengths) | (first - prompts > _MAX_UNTRAINED_GAP) | (prompts == 0)
    return np.asarray(_by_record(samples, wrong).any(axis=1))


def are_alike(samples: Samples, kept: Ints) -> NDArray[np.bool_]:
    """For each pair, whether its sides have the same ids as far as both are kept."""
    starts, shorter = samples.offsets[:-1].reshape(-1, 2).tolist(), kept.reshape(-1, 2).min(axis=1).tolist()
    alike = [
        np.array_equal(samples.ids[one : one + length], samples.ids[other : other + length])
        for (one, other), length in zip(starts, shorter, strict=True)
    ]
    return np.array(alike, np.bool_)
