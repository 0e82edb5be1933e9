"""A model from the hub, judged by transformers and `datasets` in their own environment."""

import json
import subprocess
from pathlib import Path

import pytest

import packline
from tests.support import (
    ROOT,
    SMOLLM2,
    judge,
    need,
    need_smollm2,
    random_chats,
    read_lines,
    version_bytes,
    write_recipe,
)

pytestmark = pytest.mark.slow

OTHER_PYTHON = ROOT / ".venvs" / "transformers" / "bin" / "python"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    need_smollm2()
    folder = tmp_path_factory.mktemp("smollm2")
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
