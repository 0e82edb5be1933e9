"""TRL's KTO, reward and GRPO trainers train on our rows, with the lines that `packline run` prints."""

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
    seen_by,
)
from tests.trainers.real.meant import NO_LOSS, Sample

pytestmark = pytest.mark.slow

SPLITS = ["train", "validation"]
GENERATIONS = 8  # TRL's default, for each prompt


def with_call(record, **arguments):
    call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
    question, *rest = record["messages"]
    calling = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
    return record | {"messages": [question, *calling, *rest]}


def with_name(record, name):
    return record | {"messages": [record["messages"][0] | {"name": name}, *record["messages"][1:]]}


# A last reply is the ground truth. A table has one type for all messages, and these differ in keys and types.
PLAIN = [each | {"level": f"2026-01-0{n + 1}"} for n, each in enumerate(CHATS[:4])]
PROMPTS = {
    "plain": PLAIN,
    "calls": [PLAIN[0], with_call(PLAIN[1], day="Monday"), PLAIN[2], with_call(PLAIN[3], at=None, day=3)],
    "mixed": [with_name(PLAIN[0], "Ann"), with_name(PLAIN[1], 7), *PLAIN[2:]],
}
RL = [(kind, file_format) for kind in PROMPTS for file_format in ("parquet", "jsonl")]


@pytest.fixture(scope="module", params=[None, "older-trl"], ids=["newest", "oldest"])
def trained(request, tmp_path_factory):
    """For each case, what the trainer saw and the samples that we meant."""
    folder, cases = tmp_path_factory.mktemp("trl"), {}

    def add(name, records, task, trainer, file_format="parquet", **settings):
        output, judged = {"trainer": "trl", "format": file_format}, {"trainer": trainer, "columns": ["level"]}
        cases[name] = case(folder, name, records, output, task=task, judged=judged, **settings)

    add("kto", LABELLED, "kto", "KTOTrainer", pack={"shuffle": False})
    add("reward", PAIRS, "reward", "RewardTrainer")
    add("mistake", PAIRS, "preference", "RewardTrainer")
    for kind, file_format in RL:
        chat = {"template": None, "variables": {"opening": "Hi. "}}
        add(f"{kind}_{file_format}", PROMPTS[kind], "rl", "GRPOTrainer", file_format, chat=chat)
    lines = (
        cases["reward"].given["lines"].replace(cases["reward"].result.output, cases["mistake"].result.output)
    )
    cases["mistake"].given.update(lines=lines, may_fail=True)

    seen = seen_by("trl", folder, cases, request.param)
    return {name: (seen[name], each.meant) for name, each in cases.items()}


def unpadded(batch, prefix=""):
    masks = batch[f"{prefix}attention_mask"]
    return [ids[: sum(mask)] for ids, mask in zip(batch[f"{prefix}input_ids"], masks, strict=True)]


def kto_samples(batches, prefix=""):
    for batch in batches:
        for ids, mask in zip(unpadded(batch, prefix), batch[f"{prefix}completion_mask"], strict=True):
            yield Sample(ids, [token if mask[n] else NO_LOSS for n, token in enumerate(ids)])


@pytest.mark.parametrize("split", SPLITS)
def test_kto_gets_each_reply_once_with_its_label(trained, split):
    seen, meant = trained["kto"]
    labels = [label for batch in seen[split] for label in batch["label"]]

    found = zip(kto_samples(seen[split]), labels, strict=True)

    assert sorted(found) == sorted((each, label_of(each)) for each in meant[split])


def test_kto_does_not_train_in_the_order_of_a_source_that_is_sorted_by_label(trained):
    labels = [label for batch in trained["kto"][0]["train"] for label in batch["label"]]

    assert labels != sorted(labels, reverse=True)


def test_the_kl_term_gets_each_prompt_with_the_reply_to_another_of_its_batch(trained):
    for batch in trained["kto"][0]["train"]:
        (prompts, replies), (kl_prompts, kl_replies) = (
            zip(*map(prompt_and_reply, kto_samples([batch], prefix)), strict=True) for prefix in ("", "KL_")
        )

        assert kl_prompts == prompts
        assert kl_replies == replies[-1:] + replies[:-1]


@pytest.mark.parametrize("split", SPLITS)
def test_the_reward_trainer_gets_each_pair_once_with_its_prompt(trained, split):
    seen, meant = trained["reward"]

    assert sorted(pairs_in(seen[split], unpadded)) == sorted(in_pairs([each.ids for each in meant[split]]))


@pytest.mark.parametrize("name", ["kto", "reward"])
def test_the_model_learns_and_no_sample_sees_another(trained, name):
    assert_trained_apart(*trained[name])


def test_the_reward_trainer_fails_before_its_first_step_on_rows_for_dpo(trained):
    seen, _ = trained["mistake"]

    assert "'str'" in seen["error"]  # the margin
    assert seen["train"] == []


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("kind", "file_format"), RL)
def test_grpo_rewards_each_prompt_by_its_own_columns(trained, kind, file_format, split):
    seen, meant = trained[f"{kind}_{file_format}"]
    levels = {each["messages"][-1]["content"]: each["level"] for each in PLAIN}
    expected = []
    for prompt, reply in map(prompt_and_reply, meant[split]):
        truth = bytes(reply[:-1]).decode()
        expected += [(prompt, truth, levels[truth])] * GENERATIONS

    assert sorted((each["ids"], each["ground_truth"], each["level"]) for each in seen[split]) == sorted(
        expected
    )
    assert seen["learned"]
