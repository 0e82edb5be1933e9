"""Slow and obvious versions of what curation does with arrays, and seeded texts to try both on."""

import re
import unicodedata

UNSPACED = "\u0e01-\u0e30\u0e40-\u0e46\u3041-\u3096\u4e00-\u9fff"
THAI_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e"
PIECES = [
    "The",
    "chain",
    "ÉTÉ",
    "ete",
    "straße",
    "4",
    "2+2",
    "-",
    "🙂",
    "茶",
    "水",
    "กั",
    "น",
    "の",
    "Ｆｕｌｌ",
]
GAPS = ["", " ", " ", " ", "\n", ", ", "…", "。", "\u00a0", "\u200b", "'", "_"]


def folded(text):
    return re.sub("[\u0300-\u036f\u200b]", "", unicodedata.normalize("NFKD", text).casefold())


def words(text):
    pattern = rf"[{UNSPACED}][{THAI_MARKS}]*|(?:[^\W_{UNSPACED}]|[-+🙂])+"
    return re.findall(pattern, folded(text))


def letters(text):
    kept = "".join(each for each in folded(text) if unicodedata.category(each)[0] in "LNM")
    return re.sub("[\u4e00-\u9fff]", lambda han: han[0] * 3, kept)


def shingles(text):
    found = words(text)
    return {tuple(found[n : n + 5]) for n in range(max(1, len(found) - 4))} - {()}


def jaccard(one, other):
    a, b = shingles(one), shingles(other)
    return len(a & b) / len(a | b)


def odd_text(rng, most):
    return "".join(rng.choice(PIECES) + rng.choice(GAPS) for _ in range(rng.randint(0, most)))


ALPHABETS = {
    "english": lambda rng: "".join(rng.choices("abcdefghij", k=4)) + " ",
    "chinese": lambda rng: chr(rng.randrange(0x4E00, 0x5A00)),
    "thai": lambda rng: chr(rng.randrange(0x0E01, 0x0E2F)) + rng.choice(["", "\u0e34", "\u0e49"]),
}


def prose(rng, count, script="english"):
    return [ALPHABETS[script](rng) for _ in range(count)]


def edited(rng, some, changes, script="english"):
    places = set(rng.sample(range(len(some)), changes))
    return [ALPHABETS[script](rng) if n in places else word for n, word in enumerate(some)]
