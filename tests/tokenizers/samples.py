"""Tokenizers of each layout, made in a moment from the files in this repository."""

import base64
import io
import json
from functools import cache

import sentencepiece

from packline.tokenizers import PRESETS, TokenizerFiles
from packline.tokenizers.spec import added_token
from packline.tokenizers.tiktoken_ranks import Preset, rank_files, ranks_to_json
from tests.support import EXAMPLE_MODEL, ROOT, YIZHAO

TAGS = ["<|im_start|>", "<|im_end|>", "<s>", "</s>"]
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


def byte_level_spec(**flags):
    spec = ranks_to_json(
        rank_files((YIZHAO / "tokenizer.model").read_bytes(), Preset(PRESETS["yizhao"].pattern, []))
    )
    spec["added_tokens"] = [added_token(text, 1000 + n, **flags) for n, text in enumerate(TAGS)]
    spec["added_tokens"] += [
        added_token(t, 1004 + n, special=False) for n, t in enumerate(["<think>", "</think>"])
    ]
    return spec


def from_spec(spec):
    return TokenizerFiles("json", json.dumps(spec).encode(), named=NAMED)


@cache
def trained_sentencepiece(model_type, symbols):
    lines = (ROOT / "examples" / "chats.jsonl").read_text(encoding="utf-8").splitlines()
    texts = [text for line in lines for message in json.loads(line)["messages"] for text in message.values()]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=model_type,
        vocab_size=700,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **({symbols: TAGS[:2]} if symbols else {}),
    )
    return model.getvalue()


def _metaspace_unigram():
    library = sentencepiece.SentencePieceProcessor(
        model_proto=trained_sentencepiece("unigram", "control_symbols")
    )
    vocab = [[library.id_to_piece(n), library.get_score(n)] for n in range(len(library))]
    return {
        "version": "1.0",
        "added_tokens": sorted((added_token(t, library.piece_to_id(t)) for t in TAGS), key=lambda t: t["id"]),
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab, "byte_fallback": True},
    }


# Each differs in how a position in the text relates to a position among the tokens.
LAYOUTS = {
    "byte_level": lambda: from_spec(byte_level_spec()),
    "normalizing": lambda: from_spec(byte_level_spec() | {"normalizer": {"type": "NFC"}}),
    "stripping": lambda: from_spec(byte_level_spec(rstrip=True)),
    "unigram_json": lambda: from_spec(_metaspace_unigram()),
    "user_defined_pieces": lambda: TokenizerFiles("sentencepiece", EXAMPLE_MODEL.read_bytes()),
    "control_pieces": lambda: TokenizerFiles(
        "sentencepiece", trained_sentencepiece("bpe", "control_symbols")
    ),
    "no_tag_pieces": lambda: TokenizerFiles("sentencepiece", trained_sentencepiece("unigram", None)),
}


def token_bytes(files):
    """What each id stands for, worked out without packline. A dummy prefix shows as a space."""
    if files.kind == "sentencepiece":
        library = sentencepiece.SentencePieceProcessor(model_proto=files.model)
        return [_piece_bytes(library.id_to_piece(n)) for n in range(len(library))]
    spec = json.loads(files.model)
    if spec["model"]["type"] == "Unigram":
        return [_piece_bytes(piece) for piece, _ in spec["model"]["vocab"]]
    return [*read_ranks(), *(token["content"].encode() for token in spec["added_tokens"])]


def read_ranks():
    lines = (YIZHAO / "tokenizer.model").read_bytes().splitlines()
    return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}


def _piece_bytes(piece):
    return bytes([int(piece[3:5], 16)]) if piece.startswith("<0x") else piece.replace("▁", " ").encode()
