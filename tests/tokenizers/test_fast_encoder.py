"""The fast encoder gives the reference's ids. `make test-slow` runs this with both releases of tokenizers."""

import random
import re
import sys
from functools import cache
from itertools import count, product

import numpy as np
import pytest
import sentencepiece
from gigatoken import gigatoken_rs

from packline import PacklineError
from packline.tokenizers import PRESETS, build_tokenizer, fast
from packline.tokenizers.fast import library
from packline.tokenizers.fast.characters import Characters, class_of
from packline.tokenizers.fast.kinds import fast_model
from packline.tokenizers.files.locate import read_tokenizer
from packline.tokenizers.huggingface import JsonTokenizer
from packline.tokenizers.patterns import PATTERNS
from packline.tokenizers.spec import BYTE_SPELLING, added_token
from packline.tokenizers.tiktoken_ranks import Preset
from tests.support import MATERIAL, SMOLLM2, WORDS, built, need, need_smollm2, random_chats, run, samples
from tests.tokenizers.models import write_model
from tests.tokenizers.samples import TAGS, byte_level_spec, from_spec, trained_sentencepiece

BYTES = [chr(byte).translate(BYTE_SPELLING) for byte in range(256)]
NFC, DIGITS = {"type": "NFC"}, {"type": "Digits", "individual_digits": True}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
BITS = [
    *" \n\r\t\x0b\x0c\x1c\x85\xa0\u2003\u2028\u3000\u200b\u200d\ufeff\0\x04\x7f▁",
    *"aAzZsStTſKİßǅʰ中あカ가ᄀ\u1161\u0301\u0323é½²٣４Ⅷ019'’!./<>|_-$€😀🩷\U000e0041\ue000\u0d7b\U00010d50\U0010ffff",
    *[
        "  ",
        "   ",
        "\n\n",
        "\r\n",
        " " * 37,
        "'s",
        "'LL",
        "'re",
        "123456",
        "<0x41>",
        "<unk>",
        "a" * 70,
        "=" * 70,
    ],
    *TAGS,
    *WORDS,
]


@pytest.fixture(autouse=True)
def fast_from_the_start(monkeypatch):
    monkeypatch.setattr(fast, "_WORTH_LOADING", 0)


def byte_level(use_regex, **changes):
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": use_regex,
    } | changes


def in_turn(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


def split_by(patterns, behavior="Isolated", invert=False):
    steps = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": behavior, "invert": invert}
        for each in patterns
    ]
    return {"pre_tokenizer": in_turn(*steps, byte_level(False))}


def metaspace(scheme, split=False):
    return {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
    }


BYTE_LEVEL = {
    "gpt2": {"pre_tokenizer": byte_level(True)},
    "smollm2": {"pre_tokenizer": in_turn(DIGITS, byte_level(True))},
    **{name: split_by(patterns) for name, patterns in PATTERNS.items()},
    "qwen2": split_by(PATTERNS["qwen2"]) | {"normalizer": NFC},
    "phi-4": split_by(PATTERNS["llama3"], "Removed", invert=True),
}
BYTE_FALLBACK = {
    "llama2": {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES]}
    },
    "gemma2": {"normalizer": MARK_SPACES},
    "gemma3": {
        "normalizer": MARK_SPACES,
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
    },
    **{f"metaspace_{scheme}": metaspace(scheme) for scheme in ("first", "always", "never")},
}
KINDS = [*BYTE_LEVEL, *BYTE_FALLBACK]


def with_tags(model):
    tags = [added_token(text, len(model["vocab"]) + n) for n, text in enumerate(TAGS[:2])]
    return {"version": "1.0", "added_tokens": tags, "model": {"type": "BPE"} | model}


@cache
def pair_model():
    """Any two bytes merge, so the ids show where a word ends. A pair across two characters merges first."""
    pairs = sorted(
        product(range(0xF5), repeat=2), key=lambda pair: (0x80 <= pair[1] < 0xC0, max(pair) < 0x80)
    )
    merges = [[BYTES[left], BYTES[right]] for left, right in pairs]
    return {"vocab": {text: n for n, text in enumerate([*BYTES, *map("".join, merges)])}, "merges": merges}


@cache
def piece_model(model):
    """A SentencePiece model's pieces, as transformers converts them."""
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocab = {pieces.id_to_piece(n): n for n in range(len(pieces))}
    cuts = ((text[:cut], text[cut:]) for text in vocab for cut in range(1, len(text)))
    merges = [[left, right] for left, right in cuts if left in vocab and right in vocab]
    return {"vocab": vocab, "merges": merges, "byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}


def spec_of(kind, byte_model=None):
    if kind in BYTE_FALLBACK:
        return with_tags(piece_model(trained_sentencepiece("bpe", None))) | BYTE_FALLBACK[kind]
    model = byte_model or byte_level_spec()["model"]
    return with_tags(with_lone_digits(model) if kind == "smollm2" else model) | BYTE_LEVEL[kind]


def with_lone_digits(model):
    tokens = [text for text in model["vocab"] if len(text) == 1 or not re.search("[0-9]", text)]
    merges = [merge for merge in model["merges"] if not re.search("[0-9]", "".join(merge))]
    return model | {"vocab": {text: n for n, text in enumerate(tokens)}, "merges": merges}


def random_texts(number, bits=BITS):
    rng = random.Random(0)
    return [
        "".join(rng.choices(rng.sample(bits, rng.choice([3, 6, 20])), k=rng.randrange(14)))
        for _ in range(number)
    ]


def assert_agrees(tokenizer, texts, least_share=0.5):
    """Also checks that at least this share of the texts never reached the reference."""
    expected, asked = tokenizer.encode_by_reference(texts), []
    tokenizer.fast._reference = lambda some: asked.extend(some) or tokenizer.encode_by_reference(some)

    found = tokenizer.encode(texts)

    assert [text for text, *ids in zip(texts, found, expected, strict=True) if not np.array_equal(*ids)][
        :3
    ] == []
    assert len(asked) - 2 <= len(texts) * (1 - least_share)  # the sample has two texts


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_agrees_on_random_texts(kind):
    assert_agrees(JsonTokenizer(spec_of(kind)), random_texts(1000))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_agrees_on_all_of_unicode(kind):
    tokenizer = JsonTokenizer(spec_of(kind, pair_model()))
    safe = tokenizer.fast.model.characters
    characters = [each for each in map(chr, range(sys.maxunicode + 1)) if not "\ud800" <= each <= "\udfff"]
    sent = [each for each in characters if class_of(each) & safe]
    places = "a{0}a'{0}A {0}{0}1{0}1!{0}!\n{0}\u0323  A{0}A" if kind in BYTE_LEVEL else "{0} "
    # A byte that a character starts with may be a trap, which would hide the other characters in its text.
    texts = [places.format(each) for each in sent[:1000]]
    texts += ["".join(map(places.format, sent[n : n + 50])) for n in range(1000, len(sent), 50)]

    assert len(sent) > 100_000
    assert_agrees(tokenizer, texts + random_texts(2000), least_share=0.75)


def test_the_characters_that_unicode_added_or_changed_go_to_the_reference():
    old_letter, new_letter, new_accent, emoji, unassigned = "é\U00010d50\u1ac1😀\U00050000"
    tokenizer, asked = JsonTokenizer(spec_of("qwen2")), []
    tokenizer.encode(["The first call takes a sample."])
    tokenizer.fast._reference = lambda some: asked.extend(some) or tokenizer.encode_by_reference(some)

    tokenizer.encode(["a", old_letter, new_letter, "", f"b{new_accent}", emoji, unassigned])

    assert asked == [new_letter, f"b{new_accent}", unassigned]
    assert class_of("²") == Characters.OLD_NUMBERS


@pytest.mark.parametrize("kind", ["gpt2", "smollm2", "qwen2", "llama2", "gemma3", "metaspace_first"])
def test_added_tokens_agree_whatever_their_flags(kind):
    rng, agreeing = random.Random(kind), 0
    strings = [
        "<a>",
        "<a>b",
        "b<a",
        "<b>",
        "ab",
        "a",
        "\n",
        "\n\n",
        "  ",
        " <c>",
        "1a",
        " 1",
        "▁▁",
        "é",
        "[x y]",
    ]
    for _ in range(25):
        spec = spec_of(kind)
        vocab, ids = spec["model"]["vocab"], iter(range(len(spec["model"]["vocab"]), 10_000))
        flags = [["lstrip", "rstrip"], ["normalized"], ["lstrip", "rstrip", "normalized", "single_word"], []]
        chosen, flags = rng.sample(strings[: rng.choice([6, 15])], 4), rng.choice(flags)
        spec["added_tokens"] = [
            added_token(
                text,
                vocab[text] if text in vocab else next(ids),
                **{flag: rng.random() < 0.5 for flag in flags},
            )
            for text in chosen
        ]
        for token in spec["added_tokens"]:
            token["lstrip"] &= not token["content"].isspace()  # the older reference crashes on that
        if (tokenizer := JsonTokenizer(spec)).fast.model:
            assert_agrees(tokenizer, random_texts(150, [*strings, *chosen * 2, *" \t\u3000bx1e\u0301"]), 0)
            agreeing += 1

    assert agreeing > 8


def test_a_byte_that_the_vocabulary_lacks_is_left_to_the_reference():
    model = {"vocab": {text: n for n, text in enumerate([*BYTES[5:], "ab"])}, "merges": [["a", "b"]]}

    assert_agrees(JsonTokenizer(spec_of("gpt2", model)), ["a\x04b", "ab", "\0", "", "b\x01"] * 9, 0.3)


def test_two_ways_to_make_one_token_keep_their_order():
    merges = [["a", "b"], ["b", "a"], ["ab", "a"], ["a", "ba"], ["aba", "b"], ["ab", "ab"], ["a", "a"]]
    vocab = {text: n for n, text in enumerate(dict.fromkeys([*BYTES, *map("".join, merges)]))}
    texts = ["".join(each) for size in range(11) for each in product("ab", repeat=size)]

    assert_agrees(JsonTokenizer(spec_of("gpt2", {"vocab": vocab, "merges": merges})), texts, 0.99)


def changed_model(kind, **changes):
    return spec_of(kind) | {"model": spec_of(kind)["model"] | changes}


UNKNOWN = {
    "another normalizer": lambda: spec_of("gpt2") | {"normalizer": {"type": "Lowercase"}},
    "a prefix": lambda: spec_of("gpt2") | {"pre_tokenizer": byte_level(True, add_prefix_space=True)},
    "no splitting": lambda: spec_of("gpt2") | {"pre_tokenizer": byte_level(False)},
    "another step": lambda: (
        spec_of("gpt2") | {"pre_tokenizer": in_turn({"type": "Punctuation"}, byte_level(True))}
    ),
    "runs of digits": lambda: (
        spec_of("gpt2")
        | {"pre_tokenizer": in_turn({"type": "Digits", "individual_digits": False}, byte_level(True))}
    ),
    "joined digits": lambda: spec_of("gpt2", pair_model()) | BYTE_LEVEL["smollm2"],
    "another pattern": lambda: spec_of("gpt2") | split_by([r"\w+"]),
    "another behavior": lambda: spec_of("gpt2") | split_by(PATTERNS["llama3"], "Contiguous"),
    "a suffix": lambda: changed_model("gpt2", end_of_word_suffix="</w>"),
    "a merge twice": lambda: changed_model("gpt2", merges=[["a", "b"], ["b", "c"], ["a", "b"]]),
    "a gap in the ids": lambda: spec_of("gpt2") | {"added_tokens": [added_token("<a>", 5000)]},
    "split at marks": lambda: spec_of("gemma2") | {"normalizer": None} | metaspace("first", split=True),
    "no byte pieces": lambda: changed_model("gemma2", vocab={"▁": 0}, merges=[]) | {"added_tokens": []},
    "unigram": lambda: spec_of("gemma2") | {"model": {"type": "Unigram", "vocab": [["a", 0.0]]}},
}


@pytest.mark.parametrize("kind", UNKNOWN)
def test_any_other_kind_is_left_to_the_reference(kind):
    assert fast_model(UNKNOWN[kind]()) is None


def test_the_library_is_loaded_afresh_when_it_takes_memory_and_gives_the_same_ids(monkeypatch):
    loads, load, peak = [], gigatoken_rs.load_hf_json, count(step=library._MOST_GROWTH)
    monkeypatch.setattr(gigatoken_rs, "load_hf_json", lambda json: loads.append(1) or load(json))
    monkeypatch.setattr(library, "_FEWEST_TOKENS", 100)
    tokenizer = JsonTokenizer(spec_of("llama3"))
    for _ in range(6):
        tokenizer.encode(random_texts(50))
    assert len(loads) == 1

    monkeypatch.setattr(library, "_peak_memory", lambda: next(peak))

    for _ in range(6):
        assert_agrees(tokenizer, random_texts(50))
    assert len(loads) > 2


def test_a_difference_in_the_sample_stops_the_run_and_its_remedy_gives_the_right_ids(tmp_path, monkeypatch):
    spec = spec_of("llama3")
    keys = write_model(
        tmp_path / "model", tokenizer=spec | {"added_tokens": byte_level_spec()["added_tokens"]}
    )
    records, slow = random_chats(40), keys | {"tokenizer": keys["tokenizer"] | {"fast": False}}
    right = list(samples(run(tmp_path / "right", records, **slow)))
    wrong = fast_model(spec | {"model": spec["model"] | {"merges": [], "ignore_merges": False}})
    monkeypatch.setattr("packline.tokenizers.huggingface.fast_model", lambda spec: wrong)
    monkeypatch.setattr(fast, "_WORTH_LOADING", 2000)

    with pytest.raises(PacklineError, match=r"different ids.*Set tokenizer\.fast to false"):
        run(tmp_path / "wrong", records, **keys)
    result = run(tmp_path / "wrong", records, **slow)

    assert list(samples(result)) == right
    assert "tokenize" in built(result)


def smollm2():
    need_smollm2()
    return read_tokenizer(SMOLLM2, MATERIAL, None)


def from_material(path, preset=None):
    need(MATERIAL.exists(), "the tokenizer files that `make test-slow` fetches")
    return read_tokenizer(path, MATERIAL, preset)


def mistral_as_json():
    spec = with_tags(piece_model(from_material("mistral_common/data/tokenizer.model.v1").model))
    return from_spec(spec | metaspace("first"))


REAL = {
    "smollm2": smollm2,
    "llama3": lambda: from_material("llama_models/llama3/tokenizer.model", PRESETS["yizhao"]),
    "llama4": lambda: from_material(
        "llama_models/llama4/tokenizer.model", Preset(*PATTERNS["gpt-4o"], TAGS[:2])
    ),
    "tekken": lambda: from_material("mistral_common/data/tekken_240911.json"),
    "mistral": mistral_as_json,
}


@pytest.mark.slow
@pytest.mark.parametrize("model", REAL)
def test_real_vocabularies_agree(model):
    tokenizer = build_tokenizer(REAL[model]())
    tokens = [each.decode(errors="ignore") for each in tokenizer.token_bytes()]

    assert_agrees(tokenizer, random_texts(3000) + random_texts(3000, tokens) + tokens, least_share=0.9)
