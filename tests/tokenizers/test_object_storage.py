"""Tokenizers and templates that are named by a URI."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

import packline
from packline import RecipeError
from packline.cli import main
from packline.cli.summary import summary
from packline.storage import place_of
from packline.tokenizers.files import folder
from packline.tokenizers.files.locate import read_tokenizer
from tests.support import ROOT, chat, run, version_bytes, write_lines
from tests.tokenizers.models import LLAMA, write_model
from tests.tokenizers.test_hub import OTHER_TEMPLATE
from tests.tokenizers.test_tekken import tekken
from tests.tokenizers.test_vocab_merges import write_pair

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_spec("transformers") is not None, reason="that environment has no S3 client"),
]

CHATS = [chat("Why?", "Because."), chat("Go on", "the chain")]


def upload(local, uri):
    for path in local.iterdir():
        (place_of(uri) / path.name).write_bytes(path.read_bytes())
    return uri


@pytest.mark.parametrize("template", [None, "mine/other.jinja", "mine"])
def test_a_run_gives_the_same_version_as_from_a_disk_and_publishes_no_bucket(tmp_path, bucket, template):
    write_model(tmp_path / "mine", LLAMA | {"max_position_embeddings": 512})
    (tmp_path / "mine" / "other.jinja").write_text(OTHER_TEMPLATE)
    upload(tmp_path / "mine", f"{bucket}/mine")

    local, remote = (
        run(
            tmp_path / name,
            CHATS,
            tokenizer={"path": f"{root}/mine/"},
            chat={"template": template and f"{root}/{template}"},
        )
        for name, root in [("local", tmp_path), ("remote", bucket)]
    )

    assert (remote.fingerprint, version_bytes(remote)) == (local.fingerprint, version_bytes(local))
    assert bucket not in summary(remote)


def test_each_kind_of_file_is_read_as_from_a_disk_and_the_weights_are_not(tmp_path, bucket, monkeypatch):
    write_pair(tmp_path, tekken=tekken(), generation_config={"eos_token_id": 2})
    (tmp_path / "model.safetensors").write_bytes(bytes(2_000_000))
    upload(tmp_path, bucket)
    monkeypatch.setattr(folder, "_LARGEST_FILE_MB", 1)

    for name in ("", "tekken.json", "merges.txt"):
        assert read_tokenizer(f"{bucket}/{name}", ROOT, None) == read_tokenizer(name, tmp_path, None)
    with pytest.raises(RecipeError, match=f"{bucket}/model.safetensors has over 1 MB"):
        read_tokenizer(f"{bucket}/model.safetensors", ROOT, None)


def test_errors_name_the_uri(tmp_path, bucket):
    write_model(tmp_path / "model")
    (tmp_path / "model" / "config.json").write_text("{")
    upload(tmp_path / "model", bucket)

    for changes, message in [
        ({"tokenizer": {"path": bucket}}, f"{bucket}/config.json is not a JSON object"),
        ({"tokenizer": {"path": f"{bucket}/absent"}}, f"tokenizer.path: {bucket}/absent does not exist"),
        ({"tokenizer": {"path": bucket, "revision": "main"}}, f"{bucket} is a file or a folder"),
        ({"chat": {"template": f"{bucket}/absent.jinja"}}, f"'{bucket}/absent.jinja' is not a file"),
    ]:
        with pytest.raises(RecipeError, match=message):
            run(tmp_path, CHATS, **changes)


def test_init_takes_a_uri(tmp_path, bucket, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_model(tmp_path / "model", LLAMA)
    upload(tmp_path / "model", bucket)

    main(["init", str(write_lines(tmp_path / "a.jsonl", CHATS)), "--tokenizer", bucket])

    assert yaml.safe_load(Path("recipe.yaml").read_text())["tokenizer"] == {"path": bucket}
    assert packline.run("recipe.yaml").splits["train"]["rows"] == 1
