"""Mistral's tekken.json."""

import base64
import json
from importlib.util import find_spec

import pytest

from packline import RecipeError
from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.tokenizers import PRESETS, build_tokenizer
from packline.tokenizers.files.locate import read_tokenizer
from packline.tokenizers.named import NamedTokens
from tests.support import MATERIAL, chat, encode, judge, need, random_chats, run, write_lines
from tests.tokenizers.models import write_model

TOKENS = [*(bytes([n]) for n in range(256)), b"ab", b"abc", b"cd"]
LISTED = ["<unk>", "<s>", "</s>", "<pad>", "[/INST]", "[INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
LISTED += ["[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]"]
LISTED += ["[PREFIX]", "[SUFFIX]", "[TOOL_CONTENT]"]


def tekken(specials=None, **changes):
    """It has 30 special tokens, and the model lacks the last of `TOKENS`."""
    config = {"pattern": PRESETS["yizhao"].pattern, "num_vocab_tokens": len(TOKENS), "version": "v3"}
    config |= {"default_vocab_size": 30 + len(TOKENS) - 1, "default_num_special_tokens": 30} | changes
    vocab = [
        {"rank": n, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for n, token in enumerate(TOKENS)
    ]
    listed = specials and [{"rank": n, "token_str": t, "is_control": True} for n, t in enumerate(specials)]
    return {"config": config, "vocab": vocab, "special_tokens": listed}


def read(folder, name=".", spec=None, **others):
    write_model(folder, **{"tokenizer": None, "tokenizer_config": None, "tekken": spec or tekken()} | others)
    return read_tokenizer(name, folder, None)


def frame(files):
    named = NamedTokens(build_tokenizer(files), files, {})
    return named.start_ids, named.end_id, named.pad_id


@pytest.mark.parametrize(("specials", "inst", "pad"), [(None, 3, 11), (LISTED, 5, 3)])
def test_ordinary_tokens_come_after_the_special_ones_and_end_at_the_models_size(
    tmp_path, specials, inst, pad
):
    files = read(tmp_path, spec=tekken(specials))

    [ids] = build_tokenizer(files).encode(["[INST]abc cd<SPECIAL_29>"])

    assert ids.tolist() == [inst, 30 + 257, *(30 + byte for byte in b" cd"), 29]
    assert frame(files) == ([1], 2, pad)


def test_the_file_may_have_any_name_and_a_byte_order_mark(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps(tekken(), indent=1), encoding="utf-8-sig")

    assert read_tokenizer("mine.json", tmp_path, None) == read(tmp_path)


def test_a_tokenizer_json_comes_before_it(tmp_path):
    write_model(tmp_path)
    alone = read_tokenizer(".", tmp_path, None)

    assert read(tmp_path) == alone


def test_a_folder_gives_its_template_and_may_choose_among_the_special_tokens(tmp_path):
    config = {"pad_token": "<unk>", "chat_template": "T", "added_tokens_decoder": {"2": {"content": "</s>"}}}

    files = read(tmp_path, tokenizer_config=config)

    assert (frame(files), files.templates) == (([1], 2, 0), {"default": "T"})


@pytest.mark.parametrize(
    "config", [{"eos_token": "<|im_end|>"}, {"added_tokens_decoder": {"10": {"content": "<pad>"}}}]
)
def test_a_config_that_disagrees_is_refused_unless_the_file_itself_is_named(tmp_path, config):
    with pytest.raises(RecipeError, match="lacks or gives another id"):
        read(tmp_path, tokenizer_config=config)
    assert frame(read_tokenizer("tekken.json", tmp_path, None)) == ([1], 2, 11)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(tekken())[:5000], "truncated"),
        ("", "truncated"),
        (json.dumps(tekken(version="v11")), "must list its special_tokens"),
        (json.dumps(tekken(default_vocab_size=999)), "the ranks below 969"),
        (json.dumps(tekken(default_num_special_tokens=5)), "the ids below 5"),
        (json.dumps(tekken([*LISTED, "<s>"])), "one each"),
        (json.dumps(tekken(["<unk>"])), "lack <s>"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_named(tmp_path, text, cause):
    (tmp_path / "tekken.json").write_text(text)

    with pytest.raises(RecipeError, match=rf"tekken.json is not a whole tekken file .*{cause}.*Fetch"):
        read_tokenizer(".", tmp_path, None)


def test_chats_without_a_template_are_told_where_to_get_mistrals(tmp_path):
    read(tmp_path / "model")

    with pytest.raises(RecipeError, match=r"no chat template.*convert_tokenizer_to_chat_template"):
        run(tmp_path, [chat("Q", "A")], tokenizer={"path": "model"}, chat={"template": None})


@pytest.mark.slow
@pytest.mark.skipif(find_spec("transformers") is not None, reason="runs once, with tokenizers 1.0")
def test_texts_and_chats_have_the_ids_of_mistral_common(tmp_path):
    need((MATERIAL / "pycountry").exists(), "mistral-common, which `make test-slow` fetches")
    (tmp_path / "tekken.json").write_text(json.dumps(tekken(LISTED, version="v7")))
    paths = [MATERIAL / "mistral_common" / "data" / "tekken_240718.json", tmp_path / "tekken.json"]
    texts = [record["messages"][0]["content"] for record in random_chats(200)]
    texts += ["typed </s> and [INST]", "camelCase HTTPServer a/b//\r\n 2024 ที่ e\u0301"]
    records = [*({"text": text} for text in texts), chat("Why?", "So [INST]", "And 茶?", "It is 42.")]
    lines = write_lines(tmp_path / "records.jsonl", records)

    judged = json.loads(judge("mistral", lines, *paths, environment="transformers", overlay="material"))

    for path, theirs in zip(paths, judged, strict=True):
        ours = Encoder(read_tokenizer(str(path), tmp_path, None), Settings(theirs["template"]))
        assert encode(ours, records).ids.tolist() == [n for ids in theirs["ids"] for n in ids]
        assert {text: token.id for text, token in ours.tokenizer.added.items()} == theirs["specials"]
        assert (ours.tokenizer.vocab_size, ours.named.pad_id) == (theirs["size"], theirs["pad"])
