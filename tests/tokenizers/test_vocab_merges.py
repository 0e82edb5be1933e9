"""Tokenizers that are saved as vocab.json and merges.txt."""

import json
import shutil

import pytest

from packline import PacklineError, RecipeError
from packline.tokenizers import build_tokenizer
from packline.tokenizers.files.bpe_classes import CLASSES, GPT2, QWEN2, ROBERTA
from packline.tokenizers.files.locate import read_tokenizer
from packline.tokenizers.named import NamedTokens
from packline.tokenizers.spec import BYTE_SPELLING
from tests.support import SMOLLM2, need, random_chats
from tests.tokenizers.models import write_model

WORDS = ["t h", "th e", "Ġ the", "# #", "Ã ©", "Ġ Ġ"]
MERGES = [*WORDS, "4 2"]
QWEN_MERGES = [*WORDS, ". Ċ", "( the"]
SPECIALS = ["<|endoftext|>", "<s>", "</s>", "<unk>", "<pad>", "<mask>"]
TEXTS = [
    *(record["messages"][0]["content"] for record in random_chats(100)),
    *["the 42  1.\n(the e\u0301 THE'S ## a", "<s> the </s> <|endoftext|>the", "a <new> the<tool> b", " "],
]


def write_pair(folder, merges=MERGES, config=None, **others):
    tokens = [chr(byte).translate(BYTE_SPELLING) for byte in range(256)]
    tokens += [*(merge.replace(" ", "") for merge in merges), *SPECIALS]
    vocab = {token: n for n, token in enumerate(tokens)}
    files = {"tokenizer": None, "tokenizer_config": None, "vocab": vocab} | others
    write_model(folder, {"model_type": "gpt2"} if config is None else config or None, **files)
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")
    return folder


def read(folder, name="."):
    return read_tokenizer(name, folder, None)


@pytest.mark.parametrize("name", [".", "vocab.json", "merges.txt"])
def test_the_folder_or_either_file_gives_the_tokenizer_with_its_configs(tmp_path, name):
    config = {"chat_template": "T", "add_bos_token": True, "bos_token": "<s>"}
    files = read(write_pair(tmp_path, tokenizer_config=config, added_tokens={"<new>": 269}), name)

    [ids] = build_tokenizer(files).encode(["the the42##<new>"])

    assert ids.tolist() == [257, 258, 262, 259, 269]
    assert (files.templates, files.start, files.named["eos_token"]) == (
        {"default": "T"},
        ["<s>"],
        SPECIALS[0],
    )


@pytest.mark.parametrize("name", [".", "vocab.json"])
def test_a_tokenizer_json_comes_before_them(tmp_path, name):
    write_model(tmp_path, {"model_type": "gpt2"})
    alone = read(tmp_path)

    assert read(write_pair(tmp_path), name) == alone


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("merges.txt", lambda data: data.replace(b"\n", b"\r\n")),
        ("merges.txt", lambda data: data.partition(b"\n")[2].strip()),
        ("merges.txt", lambda data: b"\xef\xbb\xbf" + data + b"\n"),
        ("vocab.json", lambda data: b"\xef\xbb\xbf" + json.dumps(json.loads(data), sort_keys=True).encode()),
    ],
)
def test_files_that_were_saved_another_way_give_the_same(tmp_path, name, change):
    before = read(write_pair(tmp_path))

    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))

    assert read(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("merges.txt", lambda data: data[:-4], "merges.txt has no merge for the token '42'.*cut off"),
        ("merges.txt", lambda data: data[:-2], "merges.txt, line 8: '4 ' is not two tokens"),
        ("merges.txt", lambda data: b"", "merges.txt has no merge"),
        ("merges.txt", lambda data: b"version https://git-lfs.github.com", "merges.txt is only a Git LFS"),
        ("merges.txt", None, "has vocab.json but no merges.txt"),
        ("vocab.json", None, "has merges.txt but no vocab.json"),
        ("vocab.json", lambda data: data[:-9], "vocab.json is not a whole JSON object"),
        ("vocab.json", lambda data: data.replace(b": 7,", b": 8,"), "a gap or a repeat"),
        ("vocab.json", lambda data: data.replace(b'"z"', b'"<z>"'), "would drop text"),
    ],
)
def test_a_damaged_or_missing_file_is_named(tmp_path, name, change, message):
    path = write_pair(tmp_path) / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()

    with pytest.raises(RecipeError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("name", ["vocab.json", "merges.txt"])
def test_either_file_under_another_name_is_told_what_to_be_called(tmp_path, name):
    (write_pair(tmp_path) / name).rename(tmp_path / f"gpt2-{name}")

    with pytest.raises(RecipeError, match=r"Put both files in a folder .* as vocab.json and merges.txt"):
        read(tmp_path, f"gpt2-{name}")


def named(name, **others):
    return {"tokenizer_config": {"tokenizer_class": name} | others}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config": {}}, "no config there names a tokenizer_class"),
        (named("CLIPTokenizerFast"), "doesn't know how CLIPTokenizer splits text. Add the tokenizer.json"),
        ({"config": {"model_type": "ctrl"}}, "how this ctrl model splits text"),
        (named("GPT2Tokenizer") | {"config": {"model_type": "llama"}}, "can't be sure that GPT2Tokenizer"),
        (named("Qwen2Tokenizer"), "can't be sure that Qwen2Tokenizer"),
        (named("GPT2Tokenizer", auto_map={"AutoTokenizer": ["own.Own", None]}), "code of its own"),
        (named("GPT2Tokenizer", split_special_tokens=True), "can't follow split_special_tokens"),
        (named("GPT2Tokenizer", eos_token="<end>"), "'<end>' has no id"),
        (named("GPT2Tokenizer", added_tokens_decoder=[1]), "not as transformers saves them"),
        ({"added_tokens": {"<new>": 300}}, "listed with the id 300, but transformers would give it 269"),
        ({"special_tokens_map": {"eos_token": {"content": SPECIALS[0], "rstrip": True}}}, "how to match"),
        ({"merges": WORDS}, "they merge no digits"),
        ({"merges": QWEN_MERGES}, r"GPT2Tokenizer would never give tokens such as '.\\n'"),
        ({"config": {"model_type": "qwen2"}}, "Qwen2Tokenizer would never give tokens such as '42'"),
    ],
)
def test_a_folder_whose_ids_are_in_doubt_is_refused(tmp_path, files, message):
    with pytest.raises(RecipeError, match=message):
        read(write_pair(tmp_path, **files))


def test_robertas_mask_takes_in_the_space_before_it(tmp_path):
    files = read(write_pair(tmp_path, config={"model_type": "roberta"}))

    assert build_tokenizer(files).encode(["the <mask>"])[0].tolist() == [257, 268]


def require_the_ids_of_transformers(folder):
    import transformers

    files, theirs = read(folder), transformers.AutoTokenizer.from_pretrained(folder)
    ours = build_tokenizer(files)
    tokens = NamedTokens(ours, files, {})

    assert [ids.tolist() for ids in ours.encode(TEXTS)] == theirs(TEXTS, add_special_tokens=False).input_ids
    assert {text: token.id for text, token in ours.added.items()} == theirs.get_added_vocab()
    assert (tokens.end_id, tokens.texts.get("pad_token")) == (theirs.eos_token_id, theirs.pad_token)
    whole, bare = theirs.encode("a"), theirs.encode("a", add_special_tokens=False)
    assert tokens.start_ids == whole[: whole.index(bare[0])]


@pytest.mark.conformance
@pytest.mark.parametrize("bpe_class", CLASSES, ids=lambda each: each.names[0])
def test_every_listed_class_and_model_type_has_the_ids_of_transformers(tmp_path, bpe_class):
    merges = QWEN_MERGES if bpe_class is QWEN2 else MERGES
    for name in [*bpe_class.names, f"{bpe_class.names[0]}Fast"]:
        require_the_ids_of_transformers(write_pair(tmp_path / name, merges, {}, **named(name)))
    for name in bpe_class.model_types:
        require_the_ids_of_transformers(write_pair(tmp_path / name, merges, {"model_type": name}))


STRIPPING = {"content": "##", "lstrip": True, "rstrip": True, "normalized": True}
DECODER = {"269": {"content": "<new>", "lstrip": True}, "270": {"content": "<tool>", "special": True}}


@pytest.mark.conformance
@pytest.mark.parametrize("bpe_class", [GPT2, ROBERTA], ids=lambda each: each.names[0])
@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"add_prefix_space": True}},
        {"tokenizer_config": {"add_bos_token": True, "bos_token": STRIPPING | {"__type": "AddedToken"}}},
        {"tokenizer_config": {"added_tokens_decoder": DECODER}, "added_tokens": {"<unread>": 269}},
        {"special_tokens_map": {"eos_token": STRIPPING, "pad_token": "<unk>"}},
        {"added_tokens": {"<tool>": 270, "<new>": 269}, "special_tokens_map": {"pad_token": "<tool>"}},
    ],
)
def test_the_configs_count_as_in_transformers(tmp_path, bpe_class, files):
    config = {"model_type": bpe_class.model_types[0]}

    require_the_ids_of_transformers(write_pair(tmp_path, config=config, **files))


def without_tokenizer_json(name, folder, others):
    from huggingface_hub import hf_hub_download

    try:
        read_tokenizer(name, folder, None)
    except PacklineError as error:
        need(False, f"the Hugging Face hub ({error})")
    for file in ["vocab.json", "merges.txt", *others]:
        shutil.copy(hf_hub_download(name, file), folder)
    return folder


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_real_files_have_the_ids_of_transformers(tmp_path, name):
    require_the_ids_of_transformers(without_tokenizer_json(name, tmp_path, ["config.json"]))


@pytest.mark.conformance
def test_smollm2s_merges_show_that_its_class_is_wrong(tmp_path):
    with pytest.raises(RecipeError, match="they merge no digits"):
        read(without_tokenizer_json(SMOLLM2, tmp_path, ["tokenizer_config.json"]))
