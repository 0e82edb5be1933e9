"""A SentencePiece BPE model that runs on the fast encoder gives the ids of sentencepiece."""

import io
import random

import pytest
import sentencepiece as library

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.tokenizers import TokenizerFiles, fast
from packline.tokenizers.fast.piece_merges import as_merges
from packline.tokenizers.piece_model import UNUSED, read_model
from packline.tokenizers.sentencepiece import SentencePieceTokenizer
from tests.chat.small_templates import TEMPLATES
from tests.support import EXAMPLE_MODEL, MATERIAL, WORDS, encode, need, turns
from tests.tokenizers.samples import TAGS, trained_sentencepiece

ODD = [
    " ",
    " ",
    " ",
    "  ",
    " " * 15,
    " " * 37,
    "▁",
    "\n",
    "\t",
    "\0",
    "<0x41>",
    "<unk>",
    "\ufffd",
    "e\u0301",
    "aaaa",
]
MISTRAL = MATERIAL / "mistral_common" / "data"


def texts_from(bits, count):
    rng = random.Random(0)
    return [
        "".join(rng.choices(rng.choice([bits, [*WORDS, *ODD]]), k=rng.randrange(12))) for _ in range(count)
    ]


def assert_converts(model, count):
    pieces, theirs = read_model(model), library.SentencePieceProcessor(model_proto=model)
    special = SentencePieceTokenizer(model).added.keys() - {"<unk>"}
    texts = texts_from([piece for piece in pieces.pieces if piece not in special], count)
    texts = [text.replace("▁", " ") for text in texts]
    texts += [f"{start}{' ' * n}{end}" for n in range(70) for start in ("", "a") for end in ("", "the", "\n")]

    tokenizer = SentencePieceTokenizer(model)

    found = tokenizer.encode([*texts, "a" * fast._WORTH_LOADING])

    assert tokenizer.fast.model
    assert [ids.tolist() for ids in found][:-1] == theirs.encode(texts)


def test_small_models_give_the_ids_of_sentencepiece():
    assert_converts(EXAMPLE_MODEL.read_bytes(), 1000)
    assert_converts(trained_sentencepiece("bpe", "control_symbols"), 1000)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7"])
def test_mistrals_models_give_the_ids_of_sentencepiece(name):
    need(MATERIAL.exists(), "the tokenizer files that `make test-slow` fetches")
    assert_converts((MISTRAL / name).read_bytes(), 20_000)


@pytest.mark.parametrize("prefix_once", [False, True])
@pytest.mark.parametrize("symbols", ["control_symbols", "user_defined_symbols"])
def test_control_pieces_and_dummy_prefixes_are_the_same_once_it_is_converted(
    monkeypatch, symbols, prefix_once
):
    tokenizer = SentencePieceTokenizer(trained_sentencepiece("bpe", symbols), prefix_once=prefix_once)
    texts = texts_from([*TAGS, " ", "▁", "the", "\n"], 1000)
    plain = [ids.tolist() for ids in tokenizer.encode(texts)]

    monkeypatch.setattr(fast, "_WORTH_LOADING", 0)

    assert [ids.tolist() for ids in tokenizer.encode(texts)] == plain
    assert tokenizer.fast._library


def test_a_model_whose_ids_might_differ_is_left_to_sentencepiece():
    model = read_model(EXAMPLE_MODEL.read_bytes())
    first = model.pieces.index("he")
    others = [
        read_model(trained_sentencepiece("unigram", None)),
        model._replace(is_lossless_bpe=False),
        model._replace(types=[*model.types[:-1], UNUSED]),
        model._replace(
            scores=[model.scores[first] if n == first + 1 else each for n, each in enumerate(model.scores)]
        ),
        model._replace(pieces=[piece if piece != "h" else "ĥ" for piece in model.pieces]),
    ]

    assert [as_merges(each, adds_prefix=False) for each in others] == [None] * len(others)


def trained(line, **options):
    model = io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter([line] * 3),
        model_writer=model,
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **{"model_type": "bpe"} | options,
    )
    return model.getvalue()


MODELS = {
    "usual": lambda: trained("the cat sat"),
    "no_piece_for_a_space": lambda: trained("thecatsat", add_dummy_prefix=False),
    "words": lambda: trained("the cat sat", model_type="word"),
    "blank_control_piece": lambda: trained("the cat sat", control_symbols=["\n"]),
}


@pytest.mark.parametrize("prefix_once", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_reply_starts_at_the_same_token_whether_its_question_is_counted_or_encoded(
    monkeypatch, model, prefix_once
):
    files = TokenizerFiles("sentencepiece", MODELS[model](), prefix_once=prefix_once)
    settings, texts = Settings(TEMPLATES["no_headers"]), iter(texts_from(WORDS, 200))
    chats = [turns(("user", "assistant") * 2, [next(texts), "A", next(texts), "B"]) for _ in range(100)]
    counted = encode(Encoder(files, settings), chats)

    monkeypatch.setattr(SentencePieceTokenizer, "text_length", lambda self, text: None)

    assert len(counted.lengths) > 75
    assert counted.trained.tolist() == encode(Encoder(files, settings), chats).trained.tolist()
