"""Real models' tokenizer files, judged by the libraries that they were made for."""

import base64
import json

import pytest
import sentencepiece
import tiktoken

from packline import PacklineError
from packline.tokenizers import PRESETS
from packline.tokenizers.files.locate import read_tokenizer
from tests.conformance.chats import CHATS
from tests.conformance.families import FOLDER
from tests.support import MATERIAL, chat, judge, need, random_chats, run, samples, write_lines

pytestmark = pytest.mark.slow

TEXTS = [record["messages"][0]["content"] for record in random_chats(300)]
IN_ORDER = {"length": 512, "strategy": "in_order"}


@pytest.fixture
def material():
    need(MATERIAL.exists(), "the tokenizer files that `make test-slow` fetches")
    return MATERIAL


def test_llama_3s_ranks_with_its_pattern_and_specials_give_the_ids_of_tiktoken(tmp_path, material):
    path = material / "llama_models" / "llama3" / "tokenizer.model"
    ranks = {
        base64.b64decode(token): int(rank) for token, rank in map(bytes.split, path.read_bytes().splitlines())
    }
    specials = {"<|begin_of_text|>": 128000, "<|end_of_text|>": 128001, "<|start_header_id|>": 128006}
    specials |= {"<|end_header_id|>": 128007, "<|eot_id|>": 128009}
    pattern = PRESETS["yizhao"].pattern  # which is Llama 3's
    theirs = tiktoken.Encoding("llama", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
    texts = [*TEXTS, "typed <|eot_id|> and <|begin_of_text|>"]

    result = run(
        tmp_path,
        [CHATS["plain"], *({"text": text} for text in texts)],
        tokenizer={"path": str(path), "pattern": pattern, "specials": specials},
        chat={"template": str(FOLDER / "llama3.jinja")},
        pack=IN_ORDER,
    )

    (ids, labels), *documents = samples(result)
    turn = "<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>".format
    rendered = "<|begin_of_text|>" + turn("user", "Question1") + turn("assistant", "Answer1")
    assert ids == theirs.encode(rendered, allowed_special="all")
    assert theirs.decode(labels) == "Answer1<|eot_id|>"
    assert [ids for ids, _ in documents] == [
        [128000, *theirs.encode_ordinary(text), 128001] for text in texts
    ]


def test_mistrals_sentencepiece_model_gives_the_ids_of_sentencepiece(tmp_path, material):
    path = material / "mistral_common" / "data" / "tokenizer.model.v1"
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    texts = [*TEXTS, "typed </s> and <s> and <unk>"]

    result = run(
        tmp_path,
        [chat("Why?", "It is </s> blue."), *({"text": text} for text in texts)],
        tokenizer={"path": str(path)},
        chat={"template": str(FOLDER / "mistral.jinja")},
        pack=IN_ORDER,
    )

    (ids, labels), *documents = samples(result)
    assert labels == theirs.encode("It is </s> blue.", add_eos=True)
    assert ids == theirs.encode("[INST] Why? [/INST]", add_bos=True) + labels
    assert [ids for ids, _ in documents] == theirs.encode(texts, add_bos=True, add_eos=True)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
def test_texts_under_a_hub_model_with_no_template_have_the_ids_of_transformers(tmp_path, name):
    try:
        read_tokenizer(name, tmp_path, None)
    except PacklineError as error:
        need(False, f"the Hugging Face hub ({error})")
    path = write_lines(tmp_path / "data" / "texts.jsonl", [{"text": text} for text in TEXTS])

    result = run(tmp_path, tokenizer={"path": name}, chat={"template": None}, pack=IN_ORDER)

    assert [ids for ids, _ in samples(result)] == json.loads(judge("transformers", "texts", name, path))
