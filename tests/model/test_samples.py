"""`Samples` carries any column, whatever is done with the samples."""

import numpy as np
import pytest

from packline.model.example import Kind
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import gather
from packline.packing.strategies import Packer
from tests.support import from_tokens


def with_new_columns(lengths, kind=Kind.TEXT, first=0):
    """Each token's weight is half its id, and each sample's name tells its line."""
    ids = first + np.arange(sum(lengths))
    samples = from_tokens(ids, ids % 2, lengths, kind)
    return samples.with_tokens(weight=ids / 2).with_columns(name=[f"n{line}" for line in samples["line"]])


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "concat", "none"])
def test_new_columns_follow_their_tokens_and_samples_through_the_store_and_packing(strategy):
    parts = [
        with_new_columns([3, 11, 2]).slice(1, 3),
        with_new_columns([9, 4], first=50).take(np.array([1, 0])),
    ]
    samples = Samples.join([Samples.from_batch(part.to_batch()) for part in parts])

    rows = Rows.from_batch(Packer(5, strategy, label_only=1).pack(samples, "seed").to_batch())

    pieces = rows.slice(1, len(rows)).samples
    assert len(rows.samples) > len(samples)
    assert pieces.per_token["weight"].tolist() == (pieces.ids / 2).tolist()
    assert pieces["name"].tolist() == [f"n{line}" for line in pieces["line"]]


def test_a_column_that_only_some_parts_have_is_null_in_the_others():
    one, other = with_new_columns([2]), with_new_columns([2]).with_columns(label=[0.5])

    assert Samples.join([one, other]).per_sample["label"].to_pylist() == [None, 0.5]


def test_a_records_samples_are_placed_together_only_if_they_share_a_row():
    samples = from_tokens(range(12), [1] * 12, [2] * 6)
    samples = Samples(samples.offsets, np.array([0, 0, 0, 1, 1, 1]), samples.per_token, samples.per_sample)

    rows = Packer(9, "none").pack(samples.with_columns(shares_row=np.uint8([1, 1, 1, 0, 0, 0])), None)

    assert (rows.numbers.tolist(), rows.samples.record_count) == ([0, 0, 0, 1, 2, 3], 2)


def test_copies_of_a_pair_stay_two_records():
    pair = with_new_columns([2, 3], Kind.PAIR)

    assert Samples.join([pair, pair]).item_offsets.tolist() == [0, 2, 4]


def test_gather_gives_the_slices_whether_or_not_they_overlap():
    rng, values = np.random.default_rng(0), np.arange(60, dtype=np.uint16)
    for _ in range(200):
        starts, lengths = rng.integers(0, 50, (2, rng.integers(0, 5))) // [[1], [5]]

        expected = [
            n for start, length in zip(starts, lengths, strict=True) for n in range(start, start + length)
        ]
        assert gather(values, starts, lengths).tolist() == expected
