"""Ids equal those of transformers' processors, and a packed sample trains as it would alone."""

import json
import re

import pytest

from tests.media.pictures import MODELS, random_chats_with_images, stored_samples, write_vision_model
from tests.support import MATERIAL, judge, need, printed_lines, run, write_lines

pytestmark = pytest.mark.slow

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# The recipe's limits, and the same as the processor has them.
SMALL_QWEN = (
    {"min_pixels": 1024, "max_pixels": 12_000},
    {"size": {"shortest_edge": 1024, "longest_edge": 12_000}},
)
LIMITS = {
    **dict.fromkeys(["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"], SMALL_QWEN),
    "gemma3": ({}, {}),
    "gemma4": ({"max_soft_tokens": 70}, {"max_soft_tokens": 70}),
    "idefics3": ({"longest_edge": 64}, {"size": {"longest_edge": 64}}),
}
TRAINED = [
    f"{name} {trainer}"
    for name in MODELS
    for trainer in ("generic", "trl")
    if trainer == "generic" or name in ("qwen2_5_vl", "qwen3_5", "idefics3")
]


def case(folder, model, data, chats, **keys):
    keys = {
        "sources": [{"path": f"{data}/chats.jsonl"}],
        "pack": {"length": 1 << 16},
        "output": {"trainer": "trl"},
    } | keys
    result = run(folder, tokenizer={"path": model}, chat={"template": None}, max_rejected=0.2, **keys)
    return result, {"model": model, "data": data, "chats": chats, "output": result.output}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Each case's result, with what the judge saw."""
    need(MATERIAL.exists(), "the real templates, which `make test-slow` fetches")
    folder, made, chats = tmp_path_factory.mktemp("images"), {}, {}
    for data, count, longest in [("large", 14, 1100), ("few", 4, 700), ("small", 7, 200)]:
        chats[data] = random_chats_with_images(folder / data, count, longest)
        write_lines(folder / data / "chats.jsonl", chats[data])
    made[SMOLVLM] = case(folder, SMOLVLM, "few", chats["few"])
    for name in MODELS:
        write_vision_model(folder / name, name, has_real_template=True)
        made[name] = case(folder, name, "large", chats["large"])
    for title in TRAINED:
        name, trainer = title.split()
        limits, settings = LIMITS[name]
        result, keys = case(
            folder,
            name,
            "small",
            chats["small"],
            images=limits,
            output={"trainer": trainer},
            pack={"length": 400},
        )
        lines = re.sub(
            r"(SFTConfig|TrainingArguments)\(",
            r"\1(num_train_epochs=1, bf16=False, save_strategy='no', ",
            printed_lines(result),
        )
        attentions = ["sdpa", "eager", "flash_attention_2"][
            : 1 if trainer == "trl" else 2 if "gemma" in name else 3
        ]
        made[title] = (
            result,
            keys | {"model_type": name, "processor": settings, "lines": lines, "attentions": attentions},
        )
    made["qwen2_5_vl trl"][1]["others"] = [
        ("qwen2_5_vl", SMALL_QWEN[1]),
        ("qwen2_5_vl", {}),
        ("qwen3_vl", SMALL_QWEN[1]),
    ]
    made["idefics3"][1]["others"] = [("idefics3", {}), ("idefics3", {"do_image_splitting": False})]
    (folder / "cases.json").write_text(json.dumps({name: keys for name, (_, keys) in made.items()}))
    judge("images", folder, environment="torch")
    seen = json.loads((folder / "seen.json").read_text())
    return {name: (result, seen[name]) for name, (result, _) in made.items()}


@pytest.mark.parametrize("name", [SMOLVLM, *MODELS, *TRAINED])
def test_the_ids_are_the_processors(judged, name):
    result, seen = judged[name]

    ids = {line: sample.ids for line, [sample] in stored_samples(result).items()}

    assert ids == {line: each for line, each in enumerate(seen["ids"], 1) if each}


@pytest.mark.parametrize("name", TRAINED)
def test_with_the_printed_lines_each_sample_is_as_it_is_alone(judged, name):
    result, seen = judged[name]

    assert seen["found"] == result.records["kept"] == 7
    assert max(seen["changes"].values()) < 1e-3
    assert seen["shared_rows"] == (name.split()[0] not in ("qwen3_5", "gemma3"))
    assert seen["learned_to_see"] and seen["is_held"]


def test_a_processor_that_counts_otherwise_is_refused(judged):
    right, unlimited, another_models = judged["qwen2_5_vl trl"][1]["refusals"]
    own, unsplit = judged["idefics3"][1]["refusals"]

    assert right is own is None
    assert (
        "after `processor.image_processor.size = {'shortest_edge': 1024, 'longest_edge': 12000}`" in unlimited
    )
    assert "tokens in the output, but the processor gives" in another_models
    assert "set it under the recipe's `images`" in unsplit
