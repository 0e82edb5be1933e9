import numpy as np

from packline.model.example import Kind
from packline.packing.pairs import needs_a_mask, prompt_lengths
from tests.support import from_tokens


def as_samples(sides):
    """Each side is a string, in which capitals are trained."""
    text = "".join(sides)
    return from_tokens(
        [*text.lower().encode()], list(map(str.isupper, text)), list(map(len, sides)), Kind.PAIR
    )


def test_a_token_that_only_one_reply_swallows_is_not_prompt():
    samples = as_samples(["abnXY", "abMZ"])

    assert (prompt_lengths(samples).tolist(), needs_a_mask(samples).tolist()) == ([2], [False])


def test_whole_columns_give_what_each_pair_gives_alone():
    rng = np.random.default_rng(0)
    sides = ["".join(rng.choice([*"aaaaaabAB"], rng.integers(1, 12))) + "Z" for _ in range(2000)]

    prompts, masks = [], []
    for pair in zip(sides[::2], sides[1::2], strict=True):
        firsts = [next(n for n, letter in enumerate(side) if n and letter.isupper()) for side in pair]
        prompt = max(n for n in range(min(firsts) + 1) if pair[0][:n].lower() == pair[1][:n].lower())
        has_holes = any(
            side[first:] != side[first:].upper() for side, first in zip(pair, firsts, strict=True)
        )
        prompts.append(prompt)
        masks.append(has_holes or max(firsts) - prompt > 4 or not prompt)

    assert prompt_lengths(as_samples(sides)).tolist() == prompts
    assert needs_a_mask(as_samples(sides)).tolist() == masks
    assert 20 < sum(masks) < 980
