"""The reader under real torch, and on a real S3 server."""

import json
import subprocess

import pytest

from packline import PacklineError, Reader
from packline.storage import place_of
from tests.loading.batches import listed
from tests.support import ROOT, TOKEN_FORMATS, judge, python_of, random_chats, run

pytestmark = pytest.mark.slow


def uploaded(result, uri):
    for entry in place_of(result.output).walk():
        (place_of(uri) / entry.name).write_bytes((place_of(result.output) / entry.name).read_bytes())
    return uri


@pytest.mark.parametrize("name", TOKEN_FORMATS)
def test_an_output_in_s3_gives_the_batches_that_it_does_on_disk(made, bucket, small_windows, name):
    result = made("texts", trainer="megatron", format=name, max_shard_size="16KB")
    uri, settings = uploaded(result, bucket), {"batch_size": 6, "seed": 1}

    assert listed(Reader(uri, **settings)) == listed(Reader(result.output, **settings))

    lost = place_of(uri) / "blocks/00001.blocks"
    lost.delete()
    with pytest.raises(PacklineError, match=f"{lost} is missing"):
        list(Reader(uri, **settings))


def test_a_data_loader_gives_the_readers_batches_with_any_workers(made, bucket):
    expected = [
        batch["input_ids"].tolist() for batch in Reader(made().output, batch_size=4, seed=2, epochs=3)
    ]

    printed = judge("loader", uploaded(made(), bucket), environment="torch")

    batches, attention_differs_by, refusal = json.loads(printed)
    assert batches == dict.fromkeys(batches, expected)
    assert attention_differs_by < 1e-5
    assert "Leave in_order out" in refusal


def test_the_example_resumes_on_one_process_what_it_began_on_two(tmp_path):
    result = run(tmp_path, random_chats(120))
    assert 3 * 8 < result.splits["train"]["rows"] < 15 * 8  # so that it passes the end of an epoch

    command = [python_of("torch"), ROOT / "examples" / "train.py", result.output]
    lines = subprocess.check_output(command, text=True).splitlines()

    _, ranks, batches, losses, unbroken_batches, unbroken_losses = zip(
        *map(str.split, lines[2:-1]), strict=True
    )
    assert "".join(ranks) == "2" * 5 + "1" * 11
    assert (batches, len(set(batches))) == (unbroken_batches, 16)
    assert list(map(float, losses)) == pytest.approx(list(map(float, unbroken_losses)), abs=0.002)
    assert float(losses[-1]) < float(losses[0]) - 1
