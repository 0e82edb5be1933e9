"""Megatron-Bridge's datasets and collator take our rows, with the settings that `packline run` prints."""

import re
from itertools import pairwise

import pytest

from tests.support import printed_lines, run
from tests.trainers.real.cases import STOP
from tests.trainers.real.meant import NO_LOSS, meant_samples
from tests.trainers.real.tiny import HELD_OUT, ODD_FOLDER, chats, judged, model_folder

pytestmark = pytest.mark.slow

CHATS = chats(30, longest=241)  # a sample's last token takes no slot


@pytest.fixture(scope="module")
def judgement(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridge")
    settings = model_folder(folder) | {"curate": HELD_OUT}

    def case(multiple):
        changes = {"pack": {"length": 240, "multiple": multiple}, "output": {"trainer": "megatron_bridge"}}
        lines = printed_lines(run(folder / ODD_FOLDER, CHATS, **changes, **settings))
        return {"lines": "\n".join(re.findall(r"(?m)^#   (.*)", lines)), "eos_id": STOP}

    seen = judged("bridge", folder, {multiple: case(multiple) for multiple in (1, 12)})
    return seen, meant_samples(folder / "meant", CHATS, **settings)


def sequences(batch):
    """The tokens and labels that attention takes for one sequence, and then the labels of its padding."""
    tokens, ends = batch["tokens"][0], batch["cu_seqlens_q"][0]
    labels = [
        each if trained else NO_LOSS
        for each, trained in zip(*batch["labels"], *batch["loss_mask"], strict=True)
    ]
    slots = batch.get("cu_seqlens_q_padded", [ends])[0]
    for (start, stop), (first, last) in zip(pairwise(slots), pairwise(ends), strict=True):
        end = start + last - first
        assert batch["position_ids"][0][start] == 0
        yield tokens[start:end], labels[start:end], labels[end:stop]


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("multiple", [1, 12])
def test_each_sample_is_one_sequence_and_its_padding_carries_no_loss(judgement, multiple, split):
    seen, meant = judgement
    found = [each for batch in seen[str(multiple)][split] for each in sequences(batch)]
    samples = [(tokens, labels) for tokens, labels, _ in found if set(labels) - {NO_LOSS}]

    # A chat ends in a stop token and a line break, and no label comes after the stop token.
    assert sorted(map(trimmed, samples)) == sorted((ids[:-2], labels[1:-1]) for ids, labels in meant[split])
    assert {label for *_, padding in found for label in padding} == (set() if multiple == 1 else {NO_LOSS})
    assert all((len(tokens) + len(padding)) % multiple == 0 for tokens, _, padding in found)


def trimmed(sample):
    tokens, labels = sample
    end = max(n for n, label in enumerate(labels) if label != NO_LOSS) + 1
    return tokens[:end], labels[:end]
