import numpy as np
import pytest

from packline.packing.best_fit import best_fit
from packline.packing.samples import Samples, offsets_of
from packline.packing.shuffle import deal, permutation
from packline.packing.strategies import arrange, ordered_groups


def rows_in_order(lengths, capacity):
    rows, row, used = [], 0, 0
    for length in lengths:
        if used + length > capacity:
            row, used = row + 1, 0
        rows.append(row)
        used += length
    return rows


def test_a_sample_that_does_not_fit_starts_the_next_row():
    assert arrange(np.array([3, 1, 2, 2, 4, 1]), 5, "in_order", None)[1].tolist() == [0, 0, 1, 1, 2, 2]


def test_best_fit_finds_the_exact_fit_that_a_greedy_choice_misses():
    lengths = np.array([5, 4, 4, 3, 2, 2])  # greedy puts 5 with 4, and needs three rows

    assert np.bincount(best_fit(lengths, 10), lengths).tolist() == [10, 10]


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "none"])
def test_every_sample_lands_in_one_row_and_no_row_overflows(strategy):
    rng = np.random.default_rng(0)
    for _ in range(150):
        capacity = int(rng.choice([2, 7, 64, 1000, 50_000]))
        lengths = rng.integers(1, max(1, capacity // rng.choice([1, 3, 40])) + 1, rng.integers(0, 200))

        order, rows = arrange(lengths, capacity, strategy, "seed")

        assert sorted(order) == list(range(len(lengths)))
        assert set(np.diff(rows, prepend=-1)) <= {0, 1}
        assert np.bincount(rows, lengths[order]).max(initial=0) <= capacity
        if strategy == "none":
            assert rows.tolist() == list(range(len(lengths)))
        if strategy == "in_order":
            assert rows.tolist() == rows_in_order(lengths[order], capacity)


@pytest.mark.parametrize("capacity", [1024, 2048, 8192, 131_072])
def test_best_fit_comes_within_a_thousandth_of_the_fewest_rows(capacity):
    lengths = 40 + np.random.default_rng(1).lognormal(4.8, 0.8, 30_000).astype(np.int64)
    lengths = lengths[lengths <= capacity]

    assert best_fit(lengths, capacity).max() + 1 <= np.ceil(lengths.sum() / capacity) * 1.001 + 1


def test_best_fit_leaves_no_trend_in_length_across_or_within_rows():
    lengths = np.random.default_rng(2).integers(10, 400, 20_000)

    order, rows = arrange(lengths, 1024, "best_fit", "seed")

    place_in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
    assert abs(np.corrcoef(rows, lengths[order])[0, 1]) < 0.05
    assert abs(lengths[order][place_in_row == 0].mean() - lengths[order][place_in_row == 1].mean()) < 10


@pytest.mark.parametrize("strategy", ["in_order", "none"])
def test_cutting_into_shards_and_groups_never_changes_the_rows(strategy):
    rng = np.random.default_rng(3)
    for _ in range(200):
        lengths = rng.integers(1, 21, rng.integers(1, 80))
        shards = np.split(lengths, np.sort(rng.integers(0, len(lengths) + 1, rng.integers(0, 12))))

        seen, rows = [], []
        for group in ordered_groups(shards, 20, strategy, int(rng.choice([1, 30, 200]))):
            part = np.concatenate([shards[shard][start:stop] for shard, start, stop in group])
            seen += part.tolist()
            rows += (arrange(part, 20, strategy, None)[1] + (rows[-1] + 1 if rows else 0)).tolist()

        assert seen == lengths.tolist()
        assert rows == arrange(lengths, 20, strategy, None)[1].tolist()


def test_the_shuffle_never_drifts():
    assert permutation(8, "0").tolist() == [3, 4, 5, 1, 0, 2, 6, 7]
    assert deal(np.arange(8), 3, "0").tolist() == [0, 1, 0, 2, 1, 0, 0, 1]


def test_take_equals_plain_slicing():
    rng = np.random.default_rng(4)
    for _ in range(100):
        offsets = offsets_of(rng.integers(1, 9, 20))
        ids = rng.integers(0, 99_999, offsets[-1], np.int32)
        samples = Samples(ids, (ids % 2).astype(np.uint8), offsets, np.arange(20), np.arange(20)).slice(3, 20)
        indices = rng.permutation(17)[: rng.integers(0, 18)]
        lengths = np.minimum(samples.lengths[indices], 5)

        taken = samples.take(indices, lengths)

        starts = offsets[indices + 3]
        expected = [
            n for start, length in zip(starts, lengths, strict=True) for n in ids[start : start + length]
        ]
        assert taken.ids.tolist() == expected
        assert taken.trained.tolist() == [n % 2 for n in expected]
        assert taken.lines.tolist() == (indices + 3).tolist()
