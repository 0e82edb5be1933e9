"""OLMo-core's loaders and model take our files, with the lines that `packline run` prints."""

import pytest

from tests.trainers.real.cases import CHATS, PAD, STOP, case, rows_of, samples_in, seen_by

pytestmark = pytest.mark.slow

# Each message ends in the end token, at which OLMo-core would cut.
TOKENIZER = {"vocab_size": 272, "eos_token_id": STOP, "pad_token_id": PAD}
CASES = {
    "one_file": ({}, 250),  # not a power of 2
    "several_files": ({"max_shard_size": "1KB"}, 256),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each case, what the trainer saw and the samples that we meant."""
    folder, judged = tmp_path_factory.mktemp("olmo"), {"tokenizer": TOKENIZER}
    cases = {
        name: case(folder, name, CHATS, {"trainer": "olmo"} | output, length=length, judged=judged)
        for name, (output, length) in CASES.items()
    }
    assert len(cases["several_files"].result.splits["train"]["files"]) > 1
    seen = seen_by("olmo", folder, cases, "olmo")
    return {name: (seen[name], each.meant) for name, each in cases.items()}


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("name", CASES)
def test_each_sample_arrives_once_and_whole_with_the_labels_that_we_meant(trained, name, split):
    seen, meant = trained[name]

    assert sorted(samples_in(rows_of(seen[split]), meant[split])) == sorted(meant[split])


@pytest.mark.parametrize("name", CASES)
def test_each_sample_is_one_document_and_sees_no_other(trained, name):
    seen, meant = trained[name]

    documents = [(ids, gap) for ids, gap in seen["documents"] if set(ids) != {PAD}]

    assert sorted(ids for ids, _ in documents) == sorted(each.ids for each in meant["train"])
    assert max(gap for _, gap in documents) < 1e-3
    assert max(gap for ids, gap in seen["without_lengths"] if set(ids) != {PAD}) > 0.1


def test_each_step_lowers_the_loss_of_its_batch(trained):
    losses = trained["one_file"][0]["losses"]

    assert losses
    assert all(after < before for before, after in losses)
