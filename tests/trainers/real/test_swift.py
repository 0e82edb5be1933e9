"""ms-swift trains on our rows, with the command that `packline run` prints."""

import pytest

from tests.trainers.real.cases import CHATS, assert_trained_apart, case, rows_of, samples_in, seen_by

pytestmark = pytest.mark.slow

CASES = {
    "packed": {},
    "unpacked": {"pack": {"strategy": "none"}, "judged": {"flags": "--per_device_train_batch_size 4"}},
    "mrope": {"model_type": "qwen3_vl"},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each case, what the trainer saw and the samples that we meant."""
    folder = tmp_path_factory.mktemp("swift")
    cases = {name: case(folder, name, CHATS, {"trainer": "swift"}, **each) for name, each in CASES.items()}
    seen = seen_by("swift", folder, cases, "swift")
    return {name: (seen[name], each.meant) for name, each in cases.items()}


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("name", CASES)
def test_each_sample_arrives_once_with_the_labels_that_we_meant(trained, name, split):
    seen, meant = trained[name]
    rows = list(rows_of(seen[split]))

    assert sorted(samples_in(rows, meant[split])) == sorted(meant[split])
    assert (len(rows) == len(meant[split])) == (name == "unpacked")


@pytest.mark.parametrize("name", CASES)
def test_the_model_learns_and_no_sample_sees_another(trained, name):
    assert_trained_apart(*trained[name])
