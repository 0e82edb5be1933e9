"""Real trainers take our rows, with the lines that `packline run` prints."""

import json
from itertools import pairwise

import pytest

from tests.support import (
    SMOLLM2,
    judge,
    need_smollm2,
    parquet_rows,
    printed_lines,
    random_chats,
    run,
    samples,
    without_training,
)
from tests.trainers.outputs import pairs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """What the judge saw, and the samples that we meant: each one's ids, and its labels that carry loss."""
    need_smollm2()
    folder, chats, preferences = (
        tmp_path_factory.mktemp("training"),
        random_chats(20, most_words=3),
        pairs(10),
    )
    preferences[0]["chosen"] = "\n so"  # its first token swallows the prompt's last

    def output(records, trainer, strategy="best_fit", length=128):
        settings = {"tokenizer": {"path": SMOLLM2}, "chat": {"template": None}}
        pack = {"length": length, "strategy": strategy}
        return run(folder, records, pack=pack, output={"trainer": trainer}, **settings)

    alone = output(chats, "generic", "none")
    one_by_one = [
        {name: row[name][: sum(row["segment_ids"])] for name in ("input_ids", "labels")}
        for row in parquet_rows(alone)
    ]
    outputs = {"packed": output(chats, "trl"), "unpacked": output(chats, "trl", "none")}
    outputs["pairs"] = output(preferences, "trl")
    scripts = {
        "generic": without_training(printed_lines(output(chats, "generic"))),
        "trl": {name: printed_lines(result) for name, result in outputs.items()},
        "samples": one_by_one,
    }
    (folder / "scripts.json").write_text(json.dumps(scripts))
    judge("torch", SMOLLM2, folder)
    meant = {
        "chats": list(samples(alone)),
        "pairs": list(samples(output(preferences, "generic", "none", 256))),
    }
    return json.loads((folder / "trained.json").read_text()), meant


def test_packed_generic_rows_give_the_loss_of_their_samples_one_by_one(trained):
    losses = trained[0]["generic"]

    assert losses["packed"] == pytest.approx(losses["one_by_one"], rel=1e-5)
    assert losses["without_positions"] != pytest.approx(losses["one_by_one"], rel=1e-3)


def samples_in(batch):
    for number, (ids, labels) in enumerate(zip(batch["input_ids"], batch["labels"], strict=True)):
        if "position_ids" in batch:
            edges = [n for n, position in enumerate(batch["position_ids"][number]) if position == 0] + [
                len(ids)
            ]
        else:
            edges = [0, sum(batch["attention_mask"][number])]
        assert all(label in (token, -100) for token, label in zip(ids, labels, strict=True))
        assert set(labels[edges[-1] :]) <= {-100}
        for start, stop in pairwise(edges):
            if with_loss := [label for label in labels[start:stop] if label != -100]:  # or it is padding
                yield ids[start:stop], with_loss


@pytest.mark.parametrize("name", ["packed", "unpacked"])
def test_sft_trainer_trains_on_the_labels_that_we_meant(trained, name):
    seen, meant = trained

    assert seen[name]["steps"] > 1
    assert seen[name]["learned"]
    assert sorted(each for batch in seen[name]["batches"] for each in samples_in(batch)) == sorted(
        meant["chats"]
    )
    assert seen[name]["loss"] == pytest.approx(seen["generic"]["one_by_one"], rel=1e-5)


def test_dpo_trainer_compares_the_replies_that_we_meant(trained):
    seen, meant = trained[0]["pairs"], trained[1]["pairs"]

    found = []
    for batch, masks in zip(seen["batches"], seen["completion_masks"], strict=True):
        sides = [
            (ids[: sum(attended)], [token for token, has_loss in zip(ids, mask, strict=True) if has_loss])
            for ids, attended, mask in zip(batch["input_ids"], batch["attention_mask"], masks, strict=True)
        ]
        found += zip(sides[: len(sides) // 2], sides[len(sides) // 2 :], strict=True)

    sides = [(ids[:-1], labels) for ids, labels in meant]  # without the line break after the stop token
    for side in (0, 1):  # in the first pair, the sides part at the prompt's last token
        ids, _ = sides[side]
        sides[side] = ids, ids[min(len(each[0]) - len(each[1]) for each in sides[:2]) :]
    assert sorted(found) == sorted(zip(sides[::2], sides[1::2], strict=True))
    assert seen["steps"] > 1
    assert seen["learned"]
