import json
import random

import pytest
import sentencepiece
import tiktoken
import tokenizers

from packline import RecipeError
from packline.tokenizers import PRESETS, TokenizerFiles, build_tokenizer
from packline.tokenizers.files.locate import read_tokenizer
from packline.tokenizers.named import NamedTokens
from packline.tokenizers.tiktoken_ranks import Preset
from tests.support import EXAMPLE_MODEL, WORDS, YIZHAO
from tests.tokenizers.samples import (
    LAYOUTS,
    byte_level_spec,
    from_spec,
    read_ranks,
    token_bytes,
    trained_sentencepiece,
)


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

    ours = build_tokenizer(read_tokenizer("tokenizer.model", YIZHAO, PRESETS["yizhao"])).encode(texts)

    assert [ids.tolist() for ids in ours] == [theirs.encode(text, allowed_special="all") for text in texts]


@pytest.mark.parametrize(
    "pattern",
    [
        r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s",
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
        r"^\w|[\p{Han}]+|[\p{L}&&[^\p{Han}]]{1,2}+|[$^]|[\s\S]",
    ],
    ids=["gpt2", "cl100k", "anchors and classes"],
)
def test_a_given_pattern_and_specials_give_the_ids_of_tiktoken(pattern):
    specials = {"<|end|>": 1001, "<|far away|>": 1020}
    theirs = tiktoken.Encoding("t", pat_str=pattern, mergeable_ranks=read_ranks(), special_tokens=specials)
    texts = [*fuzz(2000), "a".join(specials), "2024 1000000 a  \nthe  \n\n  the"]

    ours = build_tokenizer(read_tokenizer("tokenizer.model", YIZHAO, Preset(pattern, specials))).encode(texts)

    assert [ids.tolist() for ids in ours] == [theirs.encode(text, allowed_special="all") for text in texts]


def test_a_special_token_cannot_take_a_ranks_id():
    with pytest.raises(RecipeError, match="already has <a>"):
        build_tokenizer(read_tokenizer("tokenizer.model", YIZHAO, Preset(".", {"<a>": 7})))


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


WITH_START = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [1002], "tokens": ["<s>"]}},
}


@pytest.mark.parametrize(
    "processor",
    [
        None,
        WITH_START,
        {"type": "Sequence", "processors": [WITH_START]},
        {"type": "BertProcessing", "sep": ["</s>", 1003], "cls": ["<s>", 1002]},
    ],
)
@pytest.mark.parametrize("saved_again", [False, True], ids=["as it came", "as this release saves it"])
def test_a_text_starts_as_the_library_would_start_it(processor, saved_again):
    library = tokenizers.Tokenizer.from_str(
        json.dumps(spec := byte_level_spec() | {"post_processor": processor})
    )
    files = from_spec(json.loads(library.to_str()) if saved_again else spec)
    theirs = (library.compile() if hasattr(library, "compile") else library).encode("the chain").ids

    ours = build_tokenizer(files)

    assert [*ours.start_ids, *encode(files, "the chain")] == [n for n in theirs if n != 1003]
    assert ours.token_bytes() == token_bytes(LAYOUTS["byte_level"]())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_token_is_shown_as_the_text_that_it_stands_for(layout):
    assert build_tokenizer(LAYOUTS[layout]()).token_bytes() == token_bytes(LAYOUTS[layout]())


def test_the_recipe_then_the_config_then_usual_names_say_which_tokens_start_and_end_a_text(tmp_path):
    def frame(files, **chosen):
        named = NamedTokens(build_tokenizer(files), files, chosen)
        return named.start_ids, named.end_id

    ranks = read_tokenizer("tokenizer.model", YIZHAO, Preset(".", ["<|begin_of_text|>", "<|end_of_text|>"]))
    assert frame(ranks) == ([1000], 1001)
    assert frame(model_folder(tmp_path)) == ([], 1003)
    assert frame(model_folder(tmp_path, bos_token="<s>", eos_token="<|im_end|>")) == ([], 1001)
    assert frame(model_folder(tmp_path, eos_token="<|im_end|>"), bos_token="<s>", eos_token="</s>") == (
        [1002],
        1003,
    )


def model_folder(folder, **config):
    (folder / "tokenizer.json").write_text(json.dumps(byte_level_spec()))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return read_tokenizer(".", folder, None)


def test_tokens_that_only_the_config_lists_are_added(tmp_path):
    files = model_folder(
        tmp_path, added_tokens_decoder={"1006": {"content": "<a>"}}, pad_token={"content": "<b>"}
    )

    assert encode(files, "<a><b>") == [1006, 1007]


def test_the_template_file_comes_before_the_config(tmp_path):
    named = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]
    assert model_folder(tmp_path, chat_template=named).templates == {"default": "D", "tool_use": "T"}

    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfF\r\n")
    assert model_folder(tmp_path, chat_template=named).templates == {"default": "F\n"}

    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("G")
    assert model_folder(tmp_path).templates == {"default": "F\n", "tool_use": "G"}


@pytest.mark.parametrize(
    ("content", "preset", "advice"),
    [
        ((YIZHAO / "tokenizer.model").read_bytes(), None, "Set tokenizer.pattern"),
        (EXAMPLE_MODEL.read_bytes(), PRESETS["yizhao"], "is not a tiktoken rank file"),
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
    assert read_tokenizer(".", tmp_path, None).templates == {"default": "T"}

    (tmp_path / "tokenizer_config.json").write_text('{"legacy": false}')
    with pytest.raises(RecipeError, match="save_pretrained"):
        read_tokenizer(".", tmp_path, None)


@pytest.mark.parametrize(("config", "prefix"), [({"legacy": True}, "▁"), ({"legacy": False}, ""), ({}, "")])
def test_a_llama_config_says_whether_a_dummy_prefix_follows_a_control_piece(tmp_path, config, prefix):
    model = trained_sentencepiece("bpe", "control_symbols")
    (tmp_path / "tokenizer.model").write_bytes(model)
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps(config | {"tokenizer_class": "LlamaTokenizer"})
    )
    files, library = (
        read_tokenizer(".", tmp_path, None),
        sentencepiece.SentencePieceProcessor(model_proto=model),
    )

    spelled = ["".join(library.id_to_piece(encode(files, text))) for text in ("the</s>the", "<s> the")]

    assert spelled == [f"▁the</s>{prefix}the", "<s>▁the"]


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
