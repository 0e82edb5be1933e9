"""LLaMA-Factory trains on our rows, with the keys that `packline run` prints."""

import pytest

from tests.trainers.real.cases import (
    CHATS,
    LABELLED,
    PAIRS,
    assert_trained_apart,
    case,
    in_pairs,
    label_of,
    pairs_in,
    prompt_and_reply,
    rows_of,
    samples_in,
    seen_by,
)
from tests.trainers.real.meant import Sample

pytestmark = pytest.mark.slow

FLASH = {"config": {"flash_attn": "fa2"}}
SFT = {
    "packed": {"length": 250},  # not a multiple of 8
    "packed_flash": {"judged": FLASH},
    "unpacked": {"pack": {"strategy": "none"}},
    "mrope": {"model_type": "qwen3_vl"},
    "mrope_flash": {"model_type": "qwen3_vl", "judged": FLASH},
}
SPLITS = ["train", "validation"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each case, what the trainer saw and the samples that we meant."""
    folder, output = tmp_path_factory.mktemp("llamafactory"), {"trainer": "llamafactory"}
    cases = {name: case(folder, name, CHATS, output, **settings) for name, settings in SFT.items()}
    for task, records in {"preference": PAIRS, "reward": PAIRS, "kto": LABELLED}.items():
        cases[task] = case(folder, task, records, output, task=task)
    cases["leaking"] = case(folder, "leaking", CHATS, output, judged={"config": {"neat_packing": False}})
    seen = seen_by("llamafactory", folder, cases, "llamafactory")
    return {name: (seen[name], each.meant) for name, each in cases.items()}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", SFT)
def test_sft_gets_each_sample_once_with_the_labels_that_we_meant(trained, name, split):
    seen, meant = trained[name]
    rows = list(rows_of(seen[split]))

    assert sorted(samples_in(rows, meant[split])) == sorted(meant[split])
    assert (len(rows) == len(meant[split])) == (name == "unpacked")


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("task", ["preference", "reward"])
def test_each_pair_arrives_once_with_its_chosen_side_first(trained, task, split):
    seen, meant = trained[task]

    found = pairs_in(seen[split], lambda batch: samples_in(rows_of([batch]), meant[split]))

    assert sorted(found) == sorted(in_pairs(meant[split]))


@pytest.mark.parametrize("split", SPLITS)
def test_kto_gets_each_reply_once_with_its_label(trained, split):
    seen, meant = trained["kto"]
    tags = [tag for batch in seen[split] for tag in batch["kto_tags"]]

    found = zip(samples_in(rows_of(seen[split]), meant[split]), tags, strict=True)

    assert sorted(found) == sorted((each, label_of(each)) for each in meant[split])


def test_the_kl_term_gets_each_prompt_with_the_reply_to_another(trained):
    seen, meant = trained["kto"]
    matched, mismatched = (
        [prompt_and_reply(Sample(*row)) for row in rows_of(seen["train"], prefix)] for prefix in ("", "kl_")
    )

    assert sorted(reply for _, reply in mismatched) == sorted(prompt_and_reply(s)[1] for s in meant["train"])
    for (prompt, reply), (kl_prompt, kl_reply) in zip(matched, mismatched, strict=True):
        assert kl_prompt == prompt
        assert kl_reply != reply


@pytest.mark.parametrize("name", [*SFT, "preference", "reward", "kto"])
def test_the_model_learns_and_no_sample_sees_another(trained, name):
    assert_trained_apart(*trained[name])


def test_packed_samples_would_see_each_other_without_neat_packing(trained):
    assert trained["leaking"][0]["leak"] > 0.1
