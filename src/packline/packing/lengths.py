"""Histograms of the samples' lengths and trained lengths, which can be summed across shards."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from packline.model.samples import Samples
from packline.model.values.arrays import Ints, Runs, sums

# The largest length in each bin: 0, 1, 2, 3, 4, 6, 8, 12, 16… Common row lengths fall at a bin's end.
BIN_ENDS = np.array([0, 1, *(size << shift for shift in range(31) for size in (2, 3))])


class Lengths(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One shard's histograms. They are stored as bytes, since the driver holds those of every shard."""

    whole: bytes  # the tokens of each sample, before the length limit
    trained: bytes  # the trained tokens of each kept sample
    unstopped: int  # how many kept samples have no trained stop token
    split: int = 0  # how many records have several kept samples, pairs aside
    added: int = 0  # the kept tokens of those records, without each record's longest sample


def measure(samples: Samples, kept: Ints, stop_ids: Sequence[int]) -> Lengths:
    """Measure a shard. `kept` is each sample's number of kept tokens: 0 if rejected, or -1 to ignore it."""
    starts = samples.offsets[:-1][kept > 0]
    spans = np.stack([starts + 1, starts + kept[kept > 0]])  # nothing predicts a sample's first token
    stops_at = np.flatnonzero(np.isin(samples.ids, np.array(stop_ids, samples.ids.dtype), kind="sort"))
    first, end = Runs(samples.trained).count_before(spans)
    first_stop, end_stop = np.searchsorted(stops_at[samples.trained[stops_at] > 0], spans)
    unstopped = int(np.count_nonzero(first_stop == end_stop))
    histograms = _histogram(samples.lengths[kept >= 0]), _histogram(end - first)
    return Lengths(*histograms, unstopped, *_split_and_added(samples, kept.clip(0)))


def measure_untokenized(samples: Samples, kept: Ints) -> Lengths:
    return Lengths(_histogram(samples.lengths[kept >= 0]), b"", 0)


def _split_and_added(samples: Samples, kept: Ints) -> tuple[int, int]:
    if len(samples) == samples.record_count or samples["shares_row"].any():
        return 0, 0
    offsets = samples.record_offsets
    added = sums(kept, offsets) - np.maximum.reduceat(kept, offsets[:-1])
    return int(np.count_nonzero(added)), int(added.sum())


def _histogram(values: Ints) -> bytes:
    return np.bincount(BIN_ENDS.searchsorted(values)).astype("<u4").tobytes()


def summed(histograms: Iterable[bytes]) -> list[int]:
    """Add up histograms, giving a count for each of `BIN_ENDS`."""
    total = np.zeros(len(BIN_ENDS), np.int64)
    for packed in histograms:
        counts = np.frombuffer(packed, "<u4")
        total[: len(counts)] += counts
    return list(total.tolist())
