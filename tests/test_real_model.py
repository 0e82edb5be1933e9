"""A model from the hub, judged by transformers and `datasets` in their own environment."""

import json
import subprocess
from pathlib import Path

import pytest

import packline
from packline import PacklineError
from tests.support import ROOT, SMOLLM2, judge, need, random_chats, read_lines, version_bytes, write_recipe
from tests.support import packline as command

pytestmark = pytest.mark.slow

OTHER_PYTHON = ROOT / ".venvs" / "transformers" / "bin" / "python"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    from packline.tokenizers.locate import read_tokenizer

    folder = tmp_path_factory.mktemp("smollm2")
    try:
        read_tokenizer(SMOLLM2, folder, None)
    except PacklineError as error:
        need(False, f"the Hugging Face hub ({error})")
    records = read_lines(ROOT / "examples" / "chats.jsonl")[:-1] + random_chats(1000)
    for record in records[::3]:  # an edge of the mask inside a token
        record["messages"][-1]["content"] = "\n " + record["messages"][-1]["content"]
    return write_recipe(
        folder,
        records,
        tokenizer={"path": SMOLLM2},
        chat={"template": None},
        pack={"length": 1024},
        output={"max_shard_size": "500KB"},
    )


def test_ids_and_masks_equal_those_of_transformers(recipe):
    result = packline.run(recipe)

    counts = json.loads(judge("transformers", SMOLLM2, Path(result.report).with_name("run.json")))

    split = result.splits["train"]
    assert len(split["files"]) > 1
    assert counts == {"equal": 1038, "typed_control": 1} | {
        key: split[key] for key in ("tokens", "trained_tokens")
    }


def test_the_older_tokenizers_gives_the_same_bytes(recipe):
    need(OTHER_PYTHON.exists(), "the transformers environment, which `make test-slow` builds")
    arguments = [
        "-m",
        "packline",
        "run",
        recipe,
        "--json",
        "--set=store=older",
        "--set=output.path=older-out",
    ]

    older = json.loads(subprocess.check_output([OTHER_PYTHON, *arguments]))

    newer = packline.run(recipe)
    assert version_bytes(type(newer)(**older)) == version_bytes(newer)


@pytest.mark.parametrize(("name", "environment"), [("parquet", "transformers"), ("mindrecord", "mindspore")])
def test_the_printed_lines_load_the_records(tmp_path, name, environment):
    python = ROOT / ".venvs" / environment / "bin" / "python"
    need(python.exists(), f"the {environment} environment, which `make test-slow` builds")
    output = {"format": name, "max_shard_size": "60KB"}
    printed = command(
        "run", write_recipe(tmp_path / "it's here", random_chats(50, most_words=8), output=output)
    ).stdout
    lines = [line.strip() for line in printed.split("Load them with:\n")[1].splitlines()]

    script = "\n".join(
        ["import os; os.environ['HF_DATASETS_CACHE'] = 'cache'", *lines, "print(len(list(rows)))"]
    )
    rows = subprocess.check_output([python, "-c", script], text=True, cwd=tmp_path).split()[-1]

    assert f"train: {rows} rows" in printed
