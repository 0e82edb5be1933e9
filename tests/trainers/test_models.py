"""What the model's config changes in a run, and the settings that are printed for other programs."""

import re
from glob import glob
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import packline
from packline.recipe import Recipe
from packline.tokenizers.models.architectures import why_samples_mix
from tests.support import chat, origins, printed_lines, random_chats, run, write_recipe
from tests.tokenizers.models import BLOOM, LFM2, LLAMA, QWEN3_5, write_model

CHATS = random_chats(30, most_words=3)
QWEN3_VL = {
    "model_type": "qwen3_vl",
    "text_config": {"model_type": "qwen3_vl_text", "rope_scaling": {"mrope_section": [24, 20, 20]}},
    "vision_config": {},
}


def run_for(folder, config, records=CHATS, **changes):
    return run(folder, records, **write_model(folder / "model", config), **changes)


def is_packed(result):
    return result.splits["train"]["rows"] < result.splits["train"]["samples"]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (QWEN3_5, "linear_attention layers"),
        (LFM2, "conv layers"),
        ({"model_type": "lfm2", "full_attn_idxs": [2]}, "lfm2 models"),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M-M*"}, "nemotron_h models"),
        ({"model_type": "llava", "text_config": {"model_type": "mamba"}}, "mamba models"),
        ({"model_type": "qwen2_5_vl", "text_config": {"model_type": "qwen2"}}, "qwen2_5_vl models"),
        ({"model_type": "falcon", "alibi": True}, "ALiBi"),
        ({"model_type": "not_invented_yet", "layer_types": ["full_attention"]}, "not_invented_yet models"),
        (BLOOM, "bloom models"),
        ({"model_type": "llama4", "text_config": {"model_type": "llama4_text"}}, "llama4 models"),
        (LLAMA, None),
        ({"model_type": "falcon", "alibi": False}, None),
        ({"model_type": "qwen3_vl", "text_config": {"model_type": "qwen3_vl_text"}}, None),
        ({"model_type": "gpt_oss", "layer_types": ["sliding_attention", "full_attention"]}, None),
        ({"text_config": 3, "layer_types": 4, "max_position_embeddings": "x", "rope_scaling": []}, None),
        (None, None),
    ],
)
def test_a_model_that_would_mix_samples_gets_one_to_a_row_and_the_run_says_why(
    tmp_path, caplog, config, reason
):
    result = run_for(tmp_path, config)

    assert is_packed(result) == (reason is None)
    if reason:
        assert reason in caplog.text and reason in Path(result.report).read_text()
        assert "Much padding" not in Path(result.report).read_text()
        lines = [each["line"] for each in origins(result)]
        assert lines != sorted(lines) == list(range(1, 31))
    else:
        assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("trainer", "packed"),
    [("trl", False), ("mindformers", True), ("megatron_bridge", True), ("yizhao", True)],
)
def test_only_the_trainers_of_transformers_go_by_its_models(tmp_path, trainer, packed):
    assert is_packed(run_for(tmp_path, QWEN3_5, output={"trainer": trainer})) == packed


@pytest.mark.parametrize(
    ("config", "packed"),
    [
        ({"model_type": "mistral", "sliding_window": 64}, False),
        ({"model_type": "mistral", "sliding_window": 256}, True),
        ({"model_type": "qwen2", "sliding_window": 64, "use_sliding_window": False}, True),
        ({"model_type": "qwen3", "sliding_window": 64, "layer_types": ["full_attention"]}, True),
        ({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}, "vision_config": {}}, False),
        (QWEN3_VL, True),
    ],
)
def test_llamafactory_gets_no_packed_rows_that_it_would_get_wrong(tmp_path, config, packed):
    assert is_packed(run_for(tmp_path, config, output={"trainer": "llamafactory"})) == packed


@pytest.mark.parametrize(("release", "mixes"), [((4, 57), True), ((5, 20), True), ((5, 27), False)])
def test_an_architecture_is_trusted_only_from_the_release_in_which_it_was_found_safe(release, mixes):
    assert bool(why_samples_mix({"model_type": "gpt_oss"}, release)) == mixes
    assert not why_samples_mix(LLAMA, release)


def test_a_strategy_that_was_given_stays_and_the_run_says_what_will_happen(tmp_path, caplog):
    result = run_for(tmp_path, QWEN3_5, pack={"strategy": "best_fit"})

    assert is_packed(result)
    assert "pack.strategy is best_fit, but" in caplog.text


@pytest.mark.parametrize("pack", [{}, {"strategy": "best_fit"}])
def test_a_recipe_that_is_dumped_and_loaded_again_means_the_same(tmp_path, monkeypatch, pack):
    monkeypatch.chdir(tmp_path)
    recipe = Recipe.load(write_recipe(tmp_path, CHATS, pack=pack, **write_model(tmp_path / "model", LFM2)))

    assert is_packed(packline.run(Recipe(**recipe.model_dump(by_alias=True)))) == bool(pack)


@pytest.mark.parametrize("shuffle", [None, False])
def test_a_trainer_that_never_packs_keeps_the_order_if_it_is_told_to(tmp_path, shuffle):
    result = run_for(tmp_path, LFM2, pack={"shuffle": shuffle}, output={"trainer": "unsloth"})

    lines = [origin["line"] for origin in origins(result)]
    assert (lines == sorted(lines)) == (shuffle is False)


def test_each_piece_of_a_long_text_has_its_own_row(tmp_path):
    result = run_for(tmp_path, LFM2, [{"text": "the chain " * 40}, {"text": "so"}], pack={"length": 32})

    assert not is_packed(result) and result.splits["train"]["rows"] > 3


@pytest.mark.parametrize(
    ("config", "words", "pack", "warns"),
    [
        ({"max_position_embeddings": 100}, 30, {}, True),
        ({"text_config": {"max_position_embeddings": 100}}, 30, {}, True),
        ({"n_positions": 100}, 10, {}, False),  # only the rows are longer
        ({"n_positions": 100}, 300, {}, False),  # it is rejected
        ({"n_positions": 100}, 300, {"overflow": "truncate"}, True),
        ({"n_positions": 100}, 300, {"overflow": "truncate", "length": 100}, False),
        (
            {
                "max_position_embeddings": 100,
                "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100},
            },
            30,
            {},
            False,
        ),
    ],
)
def test_a_run_says_if_samples_are_longer_than_the_context(tmp_path, caplog, config, words, pack, warns):
    run_for(tmp_path, config, [*CHATS, chat("Go on", "the chain " * words)], pack=pack, max_rejected=0.5)

    assert ("longer than the model's context of 100 tokens" in caplog.text) == warns


def test_mindformers_is_given_the_training_files_alone(tmp_path):
    output = {"trainer": "mindformers", "max_shard_size": "50KB"}
    result = run(tmp_path, CHATS, output=output, curate={"splits": {"validation": 0.3}})

    lines = [line[1:] for line in printed_lines(result).splitlines() if line.startswith("#  ")]

    loader = yaml.safe_load("\n".join(lines))["train_dataset"]["data_loader"]
    assert loader == {"type": "MindDataset", "dataset_files": result.splits["train"]["files"]}


@pytest.mark.parametrize("held_out", ["validation", "test"])
def test_megatron_bridge_evaluates_on_the_validation_split_or_not_at_all(tmp_path, held_out):
    result = run(
        tmp_path / "[a]", CHATS, output={"trainer": "megatron_bridge"}, curate={"splits": {held_out: 0.3}}
    )
    lines = [line[4:] for line in printed_lines(result).splitlines() if re.match("#   (?!from)", line)]
    config = SimpleNamespace(**{name: SimpleNamespace() for name in ("model", "train", "validation")})

    exec("\n".join(lines), {"config": config, "PackedSequenceSpecs": dict, "GPTSFTDatasetConfig": dict})

    specs, evaluates = config.dataset["offline_packing_specs"], held_out == "validation"
    assert glob(specs["packed_train_data_path"]) == result.splits["train"]["files"]
    assert glob(specs.get("packed_val_data_path", "")) == (
        result.splits[held_out]["files"] if evaluates else []
    )
    assert (config.dataset["do_validation"], config.train.micro_batch_size) == (evaluates, 1)
