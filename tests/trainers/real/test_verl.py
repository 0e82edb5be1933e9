"""verl takes our output, with the commands that `packline run` prints."""

import json
import math
import subprocess

import pytest

from tests.support import packline, printed_lines, run
from tests.trainers.real.meant import NO_LOSS, meant_samples
from tests.trainers.real.tiny import (
    HELD_OUT,
    ODD_FOLDER,
    assert_arrive_once_and_apart,
    chats,
    judged,
    model_folder,
)

pytestmark = pytest.mark.slow

VERL = {"trainer": "verl"}
CHATS = chats(30, longest=256)
OPENING = 'Say "é", it\'s $1, {a} or \\n \\'
# The last prompt is longer than verl's default limit, beyond which it cuts off a prompt's start.
PROMPTS = [
    {"prompt": f"What is {n} + 2?" + " Think." * 90 * (n == 11), "answer": str(n + 2), "level": n % 3}
    for n in range(12)
]
PROMPTS[0]["data_source"] = "sums"
REWARD = """
def compute_score(**given):
    return given | {"score": given["solution_str"] == given["ground_truth"]}
"""

ARGUMENTS = [{"a": 1}, {"a": "one"}, {"b": None}]


def after_a_call(arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Today"},
    ]
    return {"prompt": messages, "answer": "2026-01-01"}


def arguments_of(result):
    """What a shell makes of the printed command."""
    programs = 'torchrun() { printf "%s\\0" "$@"; }; python() { torchrun "$@"; }\n'
    script = "MODEL=model REWARD=reward.py\n" + programs + printed_lines(result)
    return subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]


@pytest.fixture(scope="module")
def judgement(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verl")
    settings = model_folder(folder)
    (folder / "reward.py").write_text(REWARD)
    rl = settings | {"task": "rl", "pack": {"length": 1024}, "output": VERL}
    rl["sources"] = [{"path": "data", "name": "school"}]
    results = {
        "sft": run(folder / ODD_FOLDER, CHATS, output=VERL, curate=HELD_OUT, **settings),
        "unpacked": run(folder / "unpacked", CHATS, output=VERL, pack={"strategy": "none"}, **settings),
        "rl": run(
            folder / f"{ODD_FOLDER} rl",
            PROMPTS,
            **rl | {"curate": HELD_OUT, "chat": {"template": None, "variables": {"opening": OPENING}}},
        ),
        "calls": run(folder / "[calls] 1", list(map(after_a_call, ARGUMENTS)), **rl),
    }
    seen = judged("verl", folder, {name: arguments_of(each) for name, each in results.items()})
    return seen, meant_samples(folder / "meant", CHATS, curate=HELD_OUT, **settings), results


def without_filler(samples):
    return [each for each in samples if set(each["labels"]) != {NO_LOSS}]


@pytest.mark.parametrize("split", ["train", "validation"])
def test_sft_gets_each_sample_once_and_apart_though_the_last_batch_is_short(judgement, split):
    seen, meant, _ = judgement

    assert len(meant[split]) % 16
    assert_arrive_once_and_apart(without_filler(seen["sft"][split]), meant[split])
    assert any(each["shares_row"] for each in seen["sft"][split])
    assert seen["sft"]["learned"] and all(map(math.isfinite, seen["sft"]["losses"]))


def test_sft_keeps_each_sample_in_its_own_row_if_the_recipe_does_not_pack(judgement):
    seen, meant, _ = judgement
    samples = seen["unpacked"]["train"]

    assert_arrive_once_and_apart(without_filler(samples), meant["train"] + meant["validation"])
    assert not any(each["shares_row"] for each in samples)


def test_qwens_image_models_get_four_planes_of_positions(judgement):
    planes = judgement[0]["sft"]["image_positions"]
    second = planes[0].index(0, 1)

    assert planes == [[*range(second), *range(len(planes[0]) - second)]] * 4


def test_rl_gives_each_whole_prompt_to_the_model_and_its_truth_to_the_reward_function(judgement):
    seen = judgement[0]["rl"]
    by_line = sorted(seen["train"] + seen["validation"], key=lambda each: each["extra_info"]["index"])

    assert seen["train"] and seen["validation"] and seen["validates"]
    for record, got in zip(PROMPTS, by_line, strict=True):
        assert (
            got["prompt"]
            == f"{OPENING}<|im_start|>user\n{record['prompt']}<|im_end|>\n<|im_start|>assistant\n"
        )
        assert (got["ground_truth"], got["score"]) == (record["answer"], record["answer"] == "4")
        assert got["data_source"] == record.get("data_source", "school")
        assert got["extra_info"]["level"] == record["level"]


def test_rl_gives_the_template_each_call_with_only_its_own_arguments(judgement):
    by_line = sorted(judgement[0]["calls"]["train"], key=lambda each: each["extra_info"]["index"])

    for arguments, got in zip(ARGUMENTS, by_line, strict=True):
        assert got["messages"] == after_a_call(arguments)["prompt"]
        assert f'"arguments": {json.dumps(arguments)}' in got["prompt"]
        assert got["ground_truth"] == "2026-01-01"


def test_rl_does_not_validate_without_a_validation_split(judgement):
    seen = judgement[0]["calls"]

    assert seen["train"] and not seen["validates"]


def test_a_version_still_verifies_after_verl_has_imported_its_dataset_class(judgement):
    done = packline("verify", judgement[2]["sft"].output)

    assert done.returncode == 0, done.stderr
