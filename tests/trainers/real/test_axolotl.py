"""Axolotl trains on our output, with the keys that `packline run` prints."""

import pytest

from tests.support import printed_lines, run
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

CHATS = chats(30, longest=256)


@pytest.fixture(scope="module")
def judgement(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axolotl")
    settings = model_folder(folder) | {"curate": HELD_OUT}

    def lines(name, file_format, **changes):
        output = {"trainer": "axolotl", "format": file_format, "max_shard_size": "12KB"}
        return printed_lines(run(folder / name, CHATS, output=output, **settings, **changes))

    cases = {
        "packed": lines(ODD_FOLDER, "parquet"),
        "unpacked": lines("unpacked", "arrow", pack={"strategy": "none"}),
    }
    cases["no_attention"] = cases["packed"] + "\nattn_implementation: null"
    return judged("axolotl", folder, cases), meant_samples(folder / "meant", CHATS, **settings)


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("case", ["packed", "unpacked"])
def test_each_sample_arrives_once_and_apart(judgement, case, split):
    seen, meant = judgement
    samples = [each for each in seen[case][split] if set(each["labels"]) != {NO_LOSS}]  # the rest is padding

    assert_arrive_once_and_apart(samples, meant[split])
    assert any(each["shares_row"] for each in samples) == (case == "packed")
    assert seen[case]["learned"]


def test_packed_samples_would_see_each_other_if_the_config_named_no_attention(judgement):
    assert max(each["leak"] for each in judgement[0]["no_attention"]["train"]) > 1
