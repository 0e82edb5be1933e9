"""Each function over arrays against its plain version."""

import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from packline.curation.content import Content
from packline.curation.letters import letters_of, words_of
from packline.curation.minhash import SHINGLES, band_keys, shingle_sets, similarities
from packline.curation.splits import hashes_of, splits_of
from packline.packing import random_subset as random_subset
from tests.curation import plain


def lists(flat):
    return [flat.values[start:stop].tolist() for start, stop in pairwise(flat.offsets)]


def text(words):
    return Content([""], ["".join(words)])


def test_letters_and_words_are_those_of_the_plain_version():
    rng = random.Random(0)
    texts = [plain.odd_text(rng, 12) for _ in range(300)]

    assert ["".join(map(chr, each)) for each in lists(letters_of(texts))] == list(map(plain.letters, texts))
    hashed = zip(lists(words_of(texts)), map(plain.words, texts), strict=True)
    pairs = {pair for both in hashed for pair in zip(*both, strict=True)}
    assert len(pairs) == len(dict(pairs)) == len({word for _, word in pairs}) > 50


@pytest.mark.parametrize(
    ("one", "other"),
    [("ılık İz", "ILIK iz"), ("ΟΔΌΣ", "οδος"), ("soft\u00adware", "soft ware"), ("１,000", "1000")],
)
def test_letters_ignore(one, other):
    assert lists(letters_of([one])) == lists(letters_of([other]))


def test_similarity_is_exact_jaccard_with_and_without_the_system_prompt():
    rng = random.Random(1)
    base, system = plain.prose(rng, 30), plain.prose(rng, 20)
    bodies = ["".join(plain.edited(rng, base, rng.randint(0, 3))) + plain.odd_text(rng, 4) for _ in range(20)]
    setups = ["".join(plain.edited(rng, system, 1)[: rng.choice([0, 3, 20])]) for _ in bodies]
    contents = [Content(["system", "user"], list(each)) for each in zip(setups, bodies, strict=True)]
    pairs = np.array([(a, b) for a in range(20) for b in range(20)])

    found = similarities(pa.record_batch(shingle_sets(contents), schema=pa.schema(SHINGLES)), pairs)

    whole = [plain.shingles(a) | plain.shingles(b) for a, b in zip(setups, bodies, strict=True)]
    assert found.tolist() == [
        min(plain.jaccard(bodies[a], bodies[b]), len(whole[a] & whole[b]) / len(whole[a] | whole[b]))
        for a, b in pairs
    ]


@pytest.mark.parametrize(("threshold", "changes"), [(0.8, 4), (0.7, 7), (0.5, 14)])
def test_a_pair_just_above_the_threshold_nearly_always_shares_a_band_and_strangers_never(threshold, changes):
    rng = random.Random(2)
    originals = [plain.prose(rng, 220) for _ in range(100)]
    copies = [plain.edited(rng, each, changes) for each in originals]

    ones, others = (lists(band_keys(list(map(text, each)), threshold)) for each in (originals, copies))

    assert sum(bool(set(a) & set(b)) for a, b in zip(ones, others, strict=True)) >= 96
    assert len({key for keys in ones for key in keys}) == 100 * 16


def test_splits_have_their_shares_and_never_change():
    keys = list(map(str, range(20_000)))

    splits = splits_of(hashes_of(keys, 0), [0.1, 0.0, 0.3])

    assert np.bincount(splits) / len(keys) == pytest.approx([0.6, 0.1, 0, 0.3], abs=0.01)
    # A change would move users' held-out records into training.
    assert splits[:16].tolist() == [1, 3, 0, 0, 0, 0, 0, 1, 3, 3, 0, 3, 0, 0, 1, 0]
    assert (splits != splits_of(hashes_of(keys, 1), [0.1, 0.0, 0.3])).any()
    assert (splits_of(hashes_of(keys, 0), [0.2])[splits == 1] == 1).all()


@pytest.mark.parametrize("share", [0, 0.003, 0.5, 0.999])
def test_a_subsample_fills_its_amount_whether_it_compares_all_numbers_or_few(monkeypatch, share):
    sizes = np.random.default_rng(5).integers(5, 400, 20_000)
    numbers, amount = random_subset.random_numbers(np.arange(len(sizes)), "seed"), int(share * sizes.sum())

    def drawn():
        candidates = random_subset.cutoff_range(share, len(sizes))
        near = (numbers >= candidates.start) & (numbers < candidates.stop)
        steps = random_subset.cutoffs_to_fill(
            amount - sizes[numbers < candidates.start].sum(), numbers[near], sizes[near], candidates
        )
        return random_subset.is_chosen(numbers, sizes, steps), near.sum()

    plainly, compared = drawn()
    monkeypatch.setattr(random_subset, "_MOST_COMPARED", 2000)
    quickly, fewer = drawn()

    assert fewer < 2200 < compared
    assert 0 <= amount - sizes[plainly].sum() < sizes[~plainly].min()
    assert (plainly == quickly).all()
