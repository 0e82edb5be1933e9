"""With the lines that `packline run` prints, no sample sees another, as real trainers show."""

import json
import math
import re

import pyarrow.parquet as pq
import pytest

from packline.tokenizers.models.architectures import KEEP_SAMPLES_APART
from tests.support import chat, judge, printed_lines, random_chats, run
from tests.tokenizers.models import BLOOM, LFM2, LLAMA, QWEN3_5, write_model

pytestmark = pytest.mark.slow

APART, MIXED = 1e-3, 0.05  # changes in a log-probability
MODELS = {"llama": LLAMA, "qwen3_5": QWEN3_5, "lfm2": LFM2, "bloom": BLOOM}
CHATS = [
    chat(f"Q{n}", each["messages"][1]["content"]) for n, each in enumerate(random_chats(14, most_words=4))
]
SPLITS = {"splits": {"validation": 0.3, "test": 0.1}}


def two_rows(lines):
    assert "batch_size=1" in lines
    return lines.replace("batch_size=1", "batch_size=2")


def without_collator(lines):
    return re.sub(r"data_collator=collator,|remove_unused_columns=False,", "", lines)


def without_model(lines):
    return lines.replace(", model=model", "")


def case(folder, trainer, model, *, attention=None, edit=str, has_config=True, **pack):
    keys = write_model(folder / (model if has_config else "tokenizer"), MODELS[model] if has_config else None)
    keys |= {"curate": SPLITS}
    result = run(folder, CHATS, output={"trainer": trainer}, pack={"length": 96} | pack, **keys)
    alone = run(folder, CHATS, output={"trainer": "trl"}, pack={"length": 96, "strategy": "none"}, **keys)
    return {
        "script": edit(printed_lines(result)),
        "config": MODELS[model].get("text_config", MODELS[model]),
        "attention": attention or ("eager" if model == "bloom" else "sdpa"),
        "samples": {
            name: sorted(pq.read_table(split["files"])["input_ids"].to_pylist())
            for name, split in alone.splits.items()
        },
    }


CASES = {
    "llama": {"model": "llama"},
    "qwen3_5": {"model": "qwen3_5"},
    "lfm2": {"model": "lfm2"},
    "flash attention, two rows": {"model": "llama", "attention": "flash_attention_2", "edit": two_rows},
    "qwen3_5, packed since it has no config": {"model": "qwen3_5", "has_config": False},
    "lfm2, packed on request": {"model": "lfm2", "strategy": "best_fit"},
    "bloom, packed since it has no config": {"model": "bloom", "has_config": False},
}
CONTROLS = {
    "llama, without the collator": {"model": "llama", "edit": without_collator},
    "bloom, packed and unchecked": {"model": "bloom", "strategy": "best_fit", "edit": without_model},
}


@pytest.fixture(scope="module", params=["generic", "trl", "trl 1.16"])
def trained(request, tmp_path_factory):
    folder, (trainer, _, release) = tmp_path_factory.mktemp("isolation"), request.param.partition(" ")
    write_model(folder / "tokenizer")
    cases = {name: case(folder, trainer, **keys) for name, keys in (CASES | CONTROLS).items()}
    (folder / "cases.json").write_text(json.dumps(cases))
    judge("isolation", "train", folder, environment="torch", overlay="older-trl" if release else None)
    results = json.loads((folder / "results.json").read_text())
    assert str(results["llama"]["trl"]).startswith("1.16.") == bool(release)
    return request.param, cases, results


@pytest.mark.parametrize("name", CASES)
def test_each_sample_is_trained_and_evaluated_as_if_it_were_alone(trained, name):
    _, cases, results = trained
    result = results[name]

    assert result["learned"] and result["finite"]
    assert result["eval_losses"] and all(map(math.isfinite, result["eval_losses"]))
    for split in ("train", "validation"):
        assert result[split]["samples"] == cases[name]["samples"][split]
        assert result[split]["change"] < APART
        assert result[split]["shared_rows"] == (CASES[name]["model"] == "llama")


@pytest.mark.parametrize("name", CONTROLS)
def test_the_comparison_notices_samples_that_see_each_other(trained, name):
    trainer, _, results = trained
    is_safe = (trainer, name) == ("trl", "llama, without the collator")  # the newest TRL reads seq_lengths

    for split in ("train", "validation"):
        assert (results[name][split]["change"] > MIXED) != is_safe


def test_every_architecture_that_is_packed_by_default_keeps_samples_apart(tmp_path):
    texts = [
        {"text": text} for text in ["the chain is blue", "Why is water wet? " * 2, "so", "42 and 24, a,b"] * 2
    ]
    output = run(tmp_path, texts, pack={"length": 32, "strategy": "in_order"}).output
    safe, controls = set(KEEP_SAMPLES_APART), {"bloom", "mamba", "mpt", "qwen2_5_vl"}

    arguments = ["architectures", output, *sorted(safe | controls)]
    changes = json.loads(judge("isolation", *arguments, environment="torch"))

    assert [name for name, each in changes.items() if each.pop("without_boundaries") < MIXED] == []
    assert {name.split()[0] for name, each in changes.items() if max(each.values()) > APART} == controls
    assert {name.split()[0] for name in changes} == safe | controls
