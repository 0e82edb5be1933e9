"""Unsloth trains on our output, with the lines that `packline run` prints."""

import re

import pytest

from tests.support import printed_lines, run
from tests.trainers.real.meant import meant_samples
from tests.trainers.real.tiny import (
    HELD_OUT,
    ODD_FOLDER,
    assert_arrive_once_and_apart,
    chats,
    judged,
    model_folder,
)

pytestmark = pytest.mark.slow

CHATS = chats(20, longest=256)


@pytest.fixture(scope="module")
def judgement(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unsloth")
    settings = model_folder(folder) | {"curate": HELD_OUT}

    def case(name, file_format, **changes):
        output = {"trainer": "unsloth", "format": file_format}
        lines = printed_lines(run(folder / name, CHATS, output=output, **settings, **changes))
        return {"lines": lines, "max_seq_length": 256}

    packed = case(ODD_FOLDER, "parquet")
    short = packed | {"max_seq_length": 64}
    cases = {
        "packed": packed,
        "unpacked": case("unpacked", "arrow", pack={"strategy": "none"}),
        "short": short,
        "short_unchecked": short | {"lines": re.sub(r"(?m)^assert .*", "", short["lines"])},
    }
    seen = judged("unsloth", folder, cases, "gpu") | judged("unsloth", folder, {"cpu": packed}, "cpu")
    return seen, meant_samples(folder / "meant", CHATS, **settings)


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("case", ["packed", "unpacked", "cpu"])
def test_each_sample_arrives_once_and_apart(judgement, case, split):
    seen, meant = judgement

    assert_arrive_once_and_apart(seen[case][split], meant[split])
    assert any(each["shares_row"] for each in seen[case][split]) == (case == "packed")
    assert seen[case]["learned"]


def test_a_model_that_was_loaded_for_shorter_samples_is_refused_since_unsloth_would_cut_them(judgement):
    seen, _ = judgement

    assert "max_seq_length" in seen["short"]["refusal"]
    assert max(len(each["ids"]) for each in seen["short_unchecked"]["train"]) == 64
