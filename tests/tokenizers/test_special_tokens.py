"""Which of a model's files says what its special tokens are."""

import pytest

from packline.tokenizers import build_tokenizer
from packline.tokenizers.files.locate import read_tokenizer
from tests.tokenizers.models import write_model

CONFIG = {"eos_token": "<|im_end|>", "bos_token": "<s>", "additional_special_tokens": ["<think>"]}
OLDER = {"eos_token": {"content": "</s>", "normalized": False}, "pad_token": "<|im_start|>"}
DECODER = {"1003": {"content": "</s>", "special": True}}

# The config, special_tokens_map.json, and the start, end and padding tokens that they make.
CASES = [
    (CONFIG, OLDER, ("<s>", "</s>", "<|im_start|>")),
    (CONFIG | {"added_tokens_decoder": DECODER}, OLDER, ("<s>", "<|im_end|>", None)),
    (CONFIG | {"added_tokens_decoder": {}}, OLDER, ("<s>", "<|im_end|>", None)),
    (CONFIG | {"pad_token": None}, OLDER | {"bos_token": None}, (None, "</s>", "<|im_start|>")),
    (CONFIG, {"additional_special_tokens": ["<new>"]}, ("<s>", "<|im_end|>", None)),
    (CONFIG, {"extra_special_tokens": ["<new>"]}, ("<s>", "<|im_end|>", None)),
    ({"eos_token": "</s>"}, {"additional_special_tokens": ["<new>"]}, (None, "</s>", None)),
    (CONFIG | {"added_tokens_decoder": {}}, {"extra_special_tokens": ["<new>"]}, ("<s>", "<|im_end|>", None)),
]
NAMES = ["bos_token", "eos_token", "pad_token"]


def read(folder, config, older):
    write_model(folder, tokenizer_config=config, special_tokens_map=older)
    return read_tokenizer(".", folder, None)


@pytest.mark.parametrize(("config", "older", "named"), CASES)
def test_the_older_file_counts_only_without_an_added_tokens_decoder(tmp_path, config, older, named):
    assert tuple(map(read(tmp_path, config, older).named.get, NAMES)) == named


@pytest.mark.conformance
@pytest.mark.parametrize(("config", "older", "named"), CASES)
def test_transformers_agrees(tmp_path, config, older, named):
    import transformers

    ours = build_tokenizer(read(tmp_path, config, older))

    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert tuple(getattr(theirs, name) for name in NAMES) == named
    assert {text: token.id for text, token in ours.added.items()} == theirs.get_added_vocab()
