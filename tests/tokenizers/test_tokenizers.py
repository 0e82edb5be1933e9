import json
import random

import pytest
import sentencepiece
import tiktoken

from packline import RecipeError
from packline.tokenizers import PRESETS, TokenizerFiles, build_tokenizer
from packline.tokenizers.locate import read_tokenizer
from tests.support import EXAMPLE_MODEL, WORDS, YIZHAO
from tests.tokenizers.samples import LAYOUTS, byte_level_spec, from_spec, read_ranks, trained_sentencepiece


def fuzz(count):
    rng = random.Random(0)
    bits = [*WORDS, " ", "'LL", "12345", "\r\n", "\t", "ing", "长江", "\x00", "\xa0", "...", "A"]
    return ["".join(rng.choices(bits, k=rng.randint(0, 12))) for _ in range(count)]


def encode(files, text):
    return build_tokenizer(files).encode([text])[0].tolist()


def test_a_rank_file_gives_the_ids_of_tiktoken():
    preset = PRESETS["yizhao"]
    specials = {text: 1000 + n for n, text in enumerate(preset.specials)}
    theirs = tiktoken.Encoding(
        "y", pat_str=preset.pattern, mergeable_ranks=read_ranks(), special_tokens=specials
    )
    texts = [*fuzz(3000), "a".join(preset.specials)]

    ours = build_tokenizer(read_tokenizer("tokenizer.model", YIZHAO, "yizhao")).encode(texts)

    assert [ids.tolist() for ids in ours] == [theirs.encode(text, allowed_special="all") for text in texts]


def test_a_sentencepiece_model_gives_the_ids_of_sentencepiece():
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(EXAMPLE_MODEL))
    texts = [f"<|im_start|>{text}<|im_end|>" for text in fuzz(500)]

    ours = build_tokenizer(read_tokenizer(str(EXAMPLE_MODEL), YIZHAO, None)).encode(texts)

    assert [ids.tolist() for ids in ours] == theirs.encode(texts)


def test_control_pieces_are_found_in_text_although_sentencepiece_never_finds_them():
    model = trained_sentencepiece("bpe", "control_symbols")
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model)

    ids = encode(TokenizerFiles("sentencepiece", model), "<s>the chain</s>")

    assert ids == [theirs.bos_id(), *theirs.encode("the chain"), theirs.eos_id()]
    # Mistral's templates write the dummy prefix as a space.
    assert encode(TokenizerFiles("sentencepiece", model), "<s> the chain</s>") == ids


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_renamed_token_keeps_its_id_and_frees_its_old_spelling(layout):
    tokenizer = build_tokenizer(LAYOUTS[layout]())
    end = tokenizer.added["</s>"].id

    alias, old = tokenizer.renamed({"</s>": "qqqalias"}).encode(["so qqqalias", "so </s>"])

    assert alias.tolist() == tokenizer.encode(["so </s>"])[0].tolist()
    assert end in alias
    assert end not in old


def test_saved_truncation_padding_and_post_processing_are_ignored():
    saved = {
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_token": "!"},
        "post_processor": {"type": "BertProcessing", "sep": ["</s>", 1003], "cls": ["<s>", 1002]},
    }
    text = "the chain is blue"

    assert encode(from_spec(byte_level_spec() | saved), text) == encode(from_spec(byte_level_spec()), text)


def model_folder(folder, **config):
    (folder / "tokenizer.json").write_text(json.dumps(byte_level_spec()))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return read_tokenizer(".", folder, None)


def test_tokens_that_only_the_config_lists_are_added(tmp_path):
    files = model_folder(
        tmp_path, added_tokens_decoder={"1006": {"content": "<a>"}}, pad_token={"content": "<b>"}
    )

    assert encode(files, "<a><b>") == [1006, 1007]


def test_the_template_file_comes_before_the_config_and_default_before_other_names(tmp_path):
    named = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]
    assert model_folder(tmp_path, chat_template=named).template == "D"

    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfF\r\n")
    assert model_folder(tmp_path, chat_template=named).template == "F\n"


@pytest.mark.parametrize(
    ("content", "preset", "advice"),
    [
        ((YIZHAO / "tokenizer.model").read_bytes(), None, "Set tokenizer.preset"),
        (EXAMPLE_MODEL.read_bytes(), "yizhao", "needs a tiktoken rank file"),
        (b"version https://git-lfs.github.com/spec/v1\n", None, "git lfs pull"),
    ],
    ids=["ranks", "preset", "pointer"],
)
def test_a_file_that_cannot_be_used_is_refused_with_advice(tmp_path, content, preset, advice):
    (tmp_path / "t.model").write_bytes(content)

    with pytest.raises(RecipeError, match=advice):
        read_tokenizer("t.model", tmp_path, preset)


def test_a_sentencepiece_folder_is_refused_if_its_config_changes_the_ids(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(EXAMPLE_MODEL.read_bytes())
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": "T"}')
    assert read_tokenizer(".", tmp_path, None).template == "T"

    (tmp_path / "tokenizer_config.json").write_text('{"legacy": false}')
    with pytest.raises(RecipeError, match="save_pretrained"):
        read_tokenizer(".", tmp_path, None)


def test_a_sentencepiece_folder_says_which_pieces_are_special_and_may_add_none(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(EXAMPLE_MODEL.read_bytes())
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>", "pad_token": "<unk>"}')
    added = build_tokenizer(read_tokenizer(".", tmp_path, None)).added
    assert (added["<|im_end|>"].special, added["<|im_start|>"].special, added["<unk>"].id) == (True, False, 0)

    (tmp_path / "added_tokens.json").write_text('{"<start_of_turn>": 1000}')
    with pytest.raises(RecipeError, match="save_pretrained"):
        read_tokenizer(".", tmp_path, None)


@pytest.mark.parametrize(
    "config", [{"eos_token": {"x": 1}}, {"added_tokens_decoder": []}, {"chat_template": [1]}]
)
def test_a_config_of_another_layout_is_refused(tmp_path, config):
    with pytest.raises(RecipeError, match="not as transformers saves"):
        model_folder(tmp_path, **config)
