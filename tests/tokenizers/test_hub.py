"""A hub model gives the same tokens and masks with the hub and without it, and is named with its commit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from huggingface_hub import constants

import packline
from packline import PacklineError, RecipeError
from packline.cli import main
from packline.tokenizers.files.folder import _FETCHED, FALLBACK_FILES
from packline.tokenizers.files.locate import read_tokenizer
from tests.support import (
    SMOLLM2,
    built,
    chat,
    need_smollm2,
    python_of,
    run,
    samples,
    version_bytes,
    write_lines,
    write_recipe,
)
from tests.tokenizers.models import LFM2, LLAMA, model_files, write_model
from tests.tokenizers.test_tekken import tekken
from tests.tokenizers.test_vocab_merges import write_pair

NAME, OLD, NEW = "acme/tiny", "1" * 40, "b" * 40
CHATS = [chat("Why?", "Because."), chat("Go on", "the chain")]
FILES = model_files(LLAMA, generation_config={"eos_token_id": [1001]})


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Puts a commit into the hub's cache, with the hub out of reach. The last one is the main branch."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repo = tmp_path / "hub" / "models--acme--tiny"

    def put(commit, files, unknown=()):
        """Of the `unknown` files, the cache has neither a copy nor a record that there is none."""
        absent = {*_FETCHED, *FALLBACK_FILES} - {*files, *unknown}
        paths = {f".no_exist/{commit}/{name}": "" for name in absent}
        paths |= {f"snapshots/{commit}/{name}": text for name, text in files.items() if name not in unknown}
        for name, text in (paths | {"refs/main": commit}).items():
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).write_text(text)

    return put


def run_on(folder, **tokenizer):
    return run(folder, CHATS, tokenizer={"path": NAME} | tokenizer, chat={"template": None})


@pytest.mark.parametrize(
    "name",
    [*FILES, "special_tokens_map.json", "chat_template.jinja"],
)
def test_a_run_stops_if_the_cache_may_lack_a_file_that_it_reads(tmp_path, cache, name):
    cache(NEW, FILES, unknown=[name])

    with pytest.raises(PacklineError, match=f"{name} of {NAME} is not in the Hugging Face cache"):
        run_on(tmp_path)


def test_files_that_would_not_be_read_need_not_be_in_the_cache(tmp_path, cache):
    cache(OLD, FILES)
    unread = ["tokenizer.model", "spiece.model", "added_tokens.json", "chat_template.json", *FALLBACK_FILES]
    cache(NEW, FILES, unknown=[*unread, "additional_chat_templates/tool_use.jinja"])

    assert run_on(tmp_path).fingerprint == run_on(tmp_path, revision=OLD).fingerprint


@pytest.mark.parametrize(("others", "needed"), [({}, "merges.txt"), ({"tekken": tekken()}, "tekken.json")])
def test_a_model_with_no_tokenizer_json_is_read_from_its_other_files(tmp_path, cache, others, needed):
    files = {path.name: path.read_text() for path in write_pair(tmp_path / "model", **others).iterdir()}
    cache(OLD, files)
    assert read_tokenizer(NAME, tmp_path, None) == read_tokenizer("model", tmp_path, None)

    cache(NEW, files, unknown=[needed])
    with pytest.raises(PacklineError, match=f"{needed} of {NAME} is not in the Hugging Face cache"):
        read_tokenizer(NAME, tmp_path, None)


def test_a_revision_holds_the_tokens_still_and_is_named_everywhere(tmp_path, cache):
    cache(OLD, FILES)
    first = run_on(tmp_path / "first")
    cache(NEW, model_files(LLAMA, tokenizer_config={"eos_token": "</s>", "chat_template": OTHER_TEMPLATE}))

    pinned, newest = run_on(tmp_path / "pinned", revision=OLD), run_on(tmp_path / "newest")

    assert version_bytes(pinned) == version_bytes(first)
    assert list(samples(newest)) != list(samples(first))
    for result, commit in [(first, OLD), (newest, NEW)]:
        assert json.loads(Path(result.manifest).read_text())["tokenizer"] == {
            "name": NAME,
            "revision": commit,
        }
        for page in (Path(result.output, "README.md").read_text(), Path(result.report).read_text()):
            assert NAME in page and commit in page


OTHER_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def test_the_same_files_under_another_name_give_the_same_version_and_no_path_is_published(tmp_path, cache):
    cache(OLD, FILES)
    local = write_model(
        tmp_path / "secret project" / "mine", LLAMA, generation_config={"eos_token_id": [1001]}
    )
    first = run(tmp_path, CHATS, **local)
    before = version_bytes(first)

    again = run_on(tmp_path)

    assert (again.fingerprint, built(again), version_bytes(again)) == (first.fingerprint, {}, before)
    assert b"`mine`" in before["README.md"] and b'"mine"' in before["manifest.json"]
    assert not any(b"secret project" in data for data in before.values())
    assert OLD in Path(again.report).read_text()


def test_a_revision_that_cannot_be_had_is_refused(tmp_path, cache):
    cache(OLD, FILES)

    with pytest.raises(PacklineError, match=f"at revision '{NEW}' could not be fetched"):
        run_on(tmp_path, revision=NEW)
    with pytest.raises(RecipeError, match="Remove the revision"):
        run_on(tmp_path, revision=OLD, **write_model(tmp_path / "model")["tokenizer"])
    with pytest.raises(RecipeError, match="a commit, a branch or a tag"):
        run_on(tmp_path, revision="../main")


def test_init_pins_the_commit(tmp_path, cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    cache(OLD, FILES)
    main(["init", str(write_lines(tmp_path / "a.jsonl", CHATS)), "--tokenizer", NAME])
    cache(NEW, model_files(LFM2))

    result = packline.run("recipe.yaml")

    assert yaml.safe_load(Path("recipe.yaml").read_text())["tokenizer"] == {"path": NAME, "revision": OLD}
    assert result.splits["train"]["rows"] == 1


@pytest.mark.slow
def test_a_cache_that_only_transformers_filled_stops_an_offline_run_until_one_has_been_online(tmp_path):
    need_smollm2()
    recipe = write_recipe(tmp_path, CHATS, tokenizer={"path": SMOLLM2}, chat={"template": None})
    online = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    load = f"import transformers; transformers.AutoTokenizer.from_pretrained({SMOLLM2!r})"
    subprocess.run([python_of("transformers"), "-c", load], env=online, check=True, capture_output=True)

    def attempt(**env):
        command = [sys.executable, "-m", "packline", "run", recipe, "--json"]
        return subprocess.run(command, env=online | env, capture_output=True, text=True)

    partial, first, offline = attempt(HF_HUB_OFFLINE="1"), attempt(), attempt(HF_HUB_OFFLINE="1")

    assert partial.returncode and "generation_config.json" in partial.stderr
    assert json.loads(first.stdout)["fingerprint"] == json.loads(offline.stdout)["fingerprint"]
