"""Generated documents on both sides of the thresholds of the Gopher and FineWeb rules."""

import random

WORDS = [
    "the",
    "of",
    "and",
    "to",
    "with",
    "river",
    "stone",
    "market",
    "window",
    "garden",
    "letter",
    "morning",
    "teacher",
    "bridge",
    "winter",
    "engine",
    "harbor",
    "quiet",
    "narrow",
    "yellow",
    "carries",
    "builds",
    "follows",
    "opens",
    "don't",
    "it's",
    "well-known",
    "Mr.",
    "U.S.",
    "(maybe)",
    '"yes,"',
    "茶",
    "café",
]
NOISE = [
    "3-4kg",
    "$5.50",
    "12%",
    "#",
    "...",
    "a",
    "x=1",
    "https://example.com/a-b",
    "incomprehensibilities" * 3,
]


def document(seed):
    rng = random.Random(seed)
    words = (WORDS[5:] if rng.random() < 0.1 else WORDS[:5] * 2 + WORDS[5:]) + WORDS[5:24] * 3
    words += [rng.choice(NOISE)] * rng.choice([0, 0, 5, 12, 60])
    start = rng.choice([""] * 9 + ["- "])
    ends = rng.choice([["."], ["."], ["."], ["!", "。"], [".", "…"], [""] * 8 + ["?"]])
    size, count = rng.choice([(4, 20), (9, 6), (14, 10), (14, 10), (30, 5)])
    lines = [start + " ".join(rng.choices(words, k=size)) + rng.choice(ends) for _ in range(count)]
    lines += lines[: rng.choice([0, 0, 0, 0, 0, 1, 3])]
    phrase = " ".join(rng.choices(words, k=rng.choice([2, 3, 8])))
    if rng.random() < 0.25:
        lines = [f"{phrase} {line}" for line in lines]
    return rng.choice(["\n", "\n", "\n\n", "\r\n", "\n\n\n\n"]).join(lines)
