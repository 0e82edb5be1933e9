from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from packline.model.example import Kind
from packline.model.samples import Samples
from packline.model.values.arrays import Runs, offsets_of
from packline.packing.best_fit import best_fit
from packline.packing.shuffle import deal, permutation
from packline.packing.strategies import Packer
from tests.support import from_tokens


def numbered(lengths, kinds=Kind.CHAT):
    """Samples whose tokens count up, and whose lines are their numbers."""
    ids = np.arange(sum(lengths))
    return from_tokens(ids, ids % 3 > 0, lengths, kinds)


def arrange(lengths, capacity, strategy, seed):
    rows = Packer(capacity, strategy).pack(numbered(lengths), seed)
    return rows.samples["line"], rows.numbers


def picture(rows):
    """Each row's samples, as lists of tokens."""
    pieces = [each.tolist() for each in np.split(rows.samples.ids, rows.samples.offsets[1:-1])]
    return [[pieces[n] for n in np.flatnonzero(rows.numbers == row)] for row in range(len(rows))]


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


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "concat", "none"])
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
        if strategy in ("in_order", "concat"):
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


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("concat", [[[0, 1, 2], [3]], [[4, 5, 6, 7]], [[8], [9, 10]]]),
        ("in_order", [[[0, 1, 2]], [[3, 4, 5, 6]], [[7, 8], [9, 10]]]),
        ("none", [[[0, 1, 2]], [[3, 4, 5, 6]], [[7, 8]], [[9, 10]]]),
    ],
)
def test_the_rest_of_a_text_continues_in_the_next_row(strategy, expected):
    assert picture(Packer(4, strategy).pack(numbered([3, 6, 2], Kind.TEXT), None)) == expected


def test_concat_moves_a_chat_whole_and_cuts_the_texts_around_it():
    rows = Packer(4, "concat").pack(numbered([3, 2, 3], [Kind.TEXT, Kind.CHAT, Kind.TEXT]), None)

    assert picture(rows) == [[[0, 1, 2]], [[3, 4], [5, 6]], [[7]]]


def test_a_token_that_is_only_a_label_starts_the_next_piece_too():
    rows = Packer(2, "concat", label_only=1).pack(numbered([2, 5], Kind.TEXT), None)

    assert picture(rows) == [[[0, 1], [2, 3]], [[3, 4, 5]], [[5, 6]]]


def random_case(rng, strategy):
    """A packer, and samples for it: chats among texts of any length, or pairs."""
    packer = Packer(20, strategy, label_only=int(rng.integers(2)))
    count = int(rng.integers(1, 40))
    if rng.random() < 1 / 3:
        return packer, numbered(rng.integers(1, 11, 2 * count) + packer.label_only, Kind.PAIR)
    is_text = rng.random(count) < rng.choice([0, 0.5, 1])
    slots = np.where(is_text, rng.integers(1, 70, count), rng.integers(1, 21, count))
    return packer, numbered(slots + packer.label_only, np.where(is_text, Kind.TEXT, Kind.CHAT))


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "concat", "none"])
def test_no_token_is_lost_only_texts_are_cut_and_pairs_stay_together(strategy):
    rng = np.random.default_rng(5)
    for _ in range(80):
        packer, samples = random_case(rng, strategy)

        rows = packer.pack(samples, rng.choice([None, "seed"]))

        pieces, spare = rows.samples, packer.label_only
        inputs = np.delete(pieces.ids, pieces.offsets[1:] - 1) if spare else pieces.ids
        assert (
            sorted(inputs)
            == (np.delete(samples.ids, samples.offsets[1:] - 1) if spare else samples.ids).tolist()
        )
        assert all(piece == list(range(piece[0], piece[-1] + 1)) for row in picture(rows) for piece in row)
        assert (pieces.trained == (pieces.ids % 3 > 0)).all()
        assert (
            np.searchsorted(samples.offsets, pieces.ids, side="right") - 1
            == np.repeat(pieces["line"], pieces.lengths)
        ).all()
        assert (np.bincount(pieces["line"])[samples["kind"] != Kind.TEXT] == 1).all()
        used = np.bincount(rows.numbers, pieces.lengths - spare)
        assert used.max() <= 20
        if strategy == "concat" and (samples["kind"] == Kind.TEXT).all():
            assert (used[:-1] == 20).all()
        if Kind.PAIR in samples["kind"]:
            assert (pieces["line"][::2] % 2 == 0).all()
            assert (pieces["line"][1::2] == pieces["line"][::2] + 1).all()
            assert (rows.numbers[1::2] == rows.numbers[::2]).all()


@pytest.mark.parametrize("strategy", ["in_order", "concat", "none"])
def test_cutting_into_shards_and_groups_never_changes_the_rows(strategy):
    rng = np.random.default_rng(3)
    for _ in range(80):
        packer, samples = random_case(rng, strategy)
        cuts = np.sort(rng.choice(samples.record_offsets, rng.integers(0, 12)))
        shards = [samples.slice(*each) for each in pairwise([0, *cuts, len(samples)])]

        rows = []
        for group in packer.ordered_groups(
            [replace(each, per_token={}) for each in shards], int(rng.choice([1, 30, 200]))
        ):
            joined = Samples.join([packer.pieces(shards[stretch.shard], stretch) for stretch in group])
            rows += picture(packer.pack(joined, None))

        assert rows == picture(packer.pack(samples, None))


def test_the_shuffle_never_drifts():
    assert permutation(8, "0").tolist() == [3, 4, 5, 1, 0, 2, 6, 7]
    assert deal(np.arange(8), 3, "0").tolist() == [0, 1, 0, 2, 1, 0, 0, 1]


def test_take_equals_plain_slicing():
    rng = np.random.default_rng(4)
    for _ in range(100):
        offsets = offsets_of(rng.integers(1, 9, 20))
        ids = rng.integers(0, 99_999, offsets[-1], np.int32)
        samples = from_tokens(ids, ids % 2, np.diff(offsets)).slice(3, 20)
        indices = rng.permutation(17)[: rng.integers(0, 18)]
        lengths = np.minimum(samples.lengths[indices], 5)

        taken = samples.take(indices, lengths)

        starts = offsets[indices + 3]
        expected = [
            n for start, length in zip(starts, lengths, strict=True) for n in ids[start : start + length]
        ]
        assert taken.ids.tolist() == expected
        assert taken.trained.tolist() == [n % 2 for n in expected]
        assert taken["line"].tolist() == (indices + 3).tolist()


def test_runs_count_and_find_flags_as_a_list_of_their_places_does():
    rng = np.random.default_rng(0)
    for size in range(40):
        flags = (rng.random(size) < rng.random()).astype(np.uint8)
        runs, places, everywhere = Runs(flags), np.flatnonzero(flags), np.arange(size + 1)

        assert runs.count_before(everywhere).tolist() == places.searchsorted(everywhere).tolist()
        assert runs.place_of(np.arange(len(places))).tolist() == places.tolist()
