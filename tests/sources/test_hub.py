"""Sources and evaluation sets on the Hugging Face hub."""

import io
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import packline
from packline import RecipeError
from packline.errors import NoFiles, TransientError
from packline.storage import place_of
from tests.hub_server import TOKEN
from tests.support import EXAMPLE_MODEL, SMOLLM2, built, need_smollm2, run, version_bytes

pytestmark = pytest.mark.slow

ROOT = "hf://datasets/acme/sums"


def sums(*numbers):
    return [
        {
            "question": f"What do you get if you take the number {n} and then add {n} to it?",
            "answer": f"{2 * n}",
        }
        for n in numbers
    ]


def parquet(*numbers):
    pq.write_table(pa.Table.from_pylist(sums(*numbers)), file := io.BytesIO())
    return file.getvalue()


def lines(*numbers):
    return "".join(json.dumps(each) + "\n" for each in sums(*numbers))


def card(**configs):
    listed = [
        {
            "config_name": name,
            "data_files": [{"split": split, "path": path} for split, path in splits.items()],
        }
        for name, splits in configs.items()
    ]
    return f"---\n{yaml.safe_dump({'configs': listed})}---\n# Sums\n"


LIKE_GSM8K = {
    "README.md": card(
        **{name: {"train": f"{name}/train-*", "test": f"{name}/test-*"} for name in ("main", "socratic")}
    ),
    ".gitattributes": "",
    **{f"main/train-{n:05}-of-00005.parquet": parquet(n, n + 10) for n in range(5)},
    "main/test-00000-of-00001.parquet": parquet(20, 21, 22),
    "socratic/train-00000-of-00001.parquet": parquet(30),
    "socratic/test-00000-of-00001.parquet": parquet(31),
}


def sizes(result):
    return {name: split["samples"] for name, split in result.splits.items()}


def from_hub(folder, path=ROOT, **keys):
    return run(folder, sources=[{"path": path, **keys}])


def test_a_glob_gives_the_bytes_of_its_files_on_a_disk_and_names_its_commit(tmp_path, hub):
    files = {"a b+é#?.jsonl": lines(1).encode(), "empty.jsonl": b""} | {
        f"train-{n}.parquet": parquet(n) for n in range(2, 9)
    }
    commit = hub.commit("acme/sums", {f"data/{name}": data for name, data in files.items()})
    (tmp_path / "data").mkdir()
    for name, data in files.items():
        (tmp_path / "data" / name).write_bytes(data)

    result = from_hub(tmp_path / "hub", f"{ROOT}@main/data/*")

    assert version_bytes(result) == version_bytes(run(tmp_path))
    summary = json.loads(Path(result.report).with_name("run.json").read_text())
    assert {file["path"] for file in summary["inputs"]} == {f"{ROOT}@{commit}/data/{name}" for name in files}


def test_a_run_stays_at_one_commit_and_the_next_fetches_only_what_changed(tmp_path, hub):
    def push_once(request):
        if "/tree/" in request.path:
            hub.commit("acme/sums", {"a.parquet": parquet(1), "b.parquet": parquet(2, 3, 4)})

    hub.commit("acme/sums", {"a.parquet": parquet(1), "b.parquet": parquet(2, 3)})
    hub.fault, sources = push_once, [{"path": f"{ROOT}/{name}.parquet"} for name in "ab"]

    assert sizes(run(tmp_path, sources=sources)) == {"train": 3}
    hub.requests.clear()
    result = run(tmp_path, sources=sources)

    assert (sizes(result), built(result)["export"]) == ({"train": 4}, 1)
    assert hub.downloads("b.parquet") and not hub.downloads("a.parquet")
    hub.requests.clear()
    assert run(tmp_path / "another store", sources=sources[1:]).records["kept"] == 3
    assert not hub.downloads("b.parquet")


@pytest.mark.parametrize(
    ("files", "keys", "expected"),
    [
        (LIKE_GSM8K, {"config": "main"}, {"train": 10, "test": 3}),
        (LIKE_GSM8K, {"config": "main", "split": "train"}, {"train": 10}),
        # The card decides, whatever the files are called, and whatever else the repository holds.
        (
            {
                "README.md": card(a={"train": "x.jsonl", "test": ["y.jsonl"]}),
                "x.jsonl": lines(1),
                "y.jsonl": lines(2, 3),
                "raw.jsonl": lines(4),
            },
            {},
            {"train": 1, "test": 2},
        ),
        (
            {
                "README.md": card(a={"train_sft": "x.jsonl", "test_sft": "y.jsonl"}),
                "x.jsonl": lines(1),
                "y.jsonl": lines(2),
            },
            {},
            {"train": 1, "test": 1},
        ),
        (
            {
                "README.md": card(a={"train": "x.jsonl", "unsupervised": "y.jsonl"}),
                "x.jsonl": lines(1),
                "y.jsonl": lines(2),
            },
            {},
            {"train": 1},
        ),
        ({"README.md": card(a={"test": "x.jsonl"}), "x.jsonl": lines(1)}, {"split": "train"}, {"train": 1}),
        (
            {
                "README.md": "\ufeff---\r\nconfigs:\r\n- config_name: 2024\r\n"
                "  data_dir: ./b\r\n- config_name: no\r\n---",
                "a.jsonl": lines(1),
                "b/train.jsonl": lines(2),
                "b/dev.jsonl": lines(3),
            },
            {"config": 2024},
            {"train": 1, "validation": 1},
        ),
        *[
            (
                {
                    "README.md": card(a={"train": "*.jsonl", "test": "y.jsonl"}),
                    "x.jsonl": lines(1),
                    "y.jsonl": lines(2),
                },
                keys,
                expected,
            )
            for keys, expected in [({}, {"train": 1, "test": 1}), ({"split": "train"}, {"train": 1})]
        ],
        (
            {"train.jsonl": lines(1), "test.jsonl": lines(2), "all.jsonl": lines(1, 2)},
            {},
            {"train": 1, "test": 1},
        ),
        ({"train.jsonl": lines(1), "test.jsonl": lines(2)}, {"split": "train"}, {"train": 1}),
        (
            {
                f"{name}/{split}/0000.parquet": parquet(n)
                for name in "ab"
                for n, split in enumerate(["train", "test"])
            },
            {"config": "b"},
            {"train": 1, "test": 1},
        ),
    ],
)
def test_a_whole_data_set_keeps_its_splits(tmp_path, hub, files, keys, expected):
    hub.commit("acme/sums", files)

    assert sizes(from_hub(tmp_path, **keys)) == expected


@pytest.mark.parametrize(
    ("files", "path", "keys", "said"),
    [
        (LIKE_GSM8K, "", {}, "several configurations: main, socratic. Choose one, as with `config: main`"),
        (LIKE_GSM8K, "", {"config": "mian"}, "no configuration 'mian'. It has: main, socratic"),
        (LIKE_GSM8K, "/main", {"config": "main"}, "config goes with a whole data set"),
        (
            LIKE_GSM8K,
            "",
            {"config": "main", "split": "validation"},
            r"(?s)no split named validation.*/main/test-\*., split: test",
        ),
        (LIKE_GSM8K, "@v9", {}, "no such commit, branch or tag"),
        (LIKE_GSM8K, "x", {}, "has no dataset acme/sumsx that you may read"),
        (
            {"README.md": card(a={"sft": "x", "gen": "y"})},
            "",
            {},
            "does not make clear which split",
        ),
        (
            {"README.md": card(a={"sft": "x", "gen": "y"})},
            "",
            {"split": "sft"},
            r'hf://.*/x", split: train}  # sft',
        ),
        (
            {"README.md": card(a={"testmini": "x", "test": "y"})},
            "",
            {},
            r'/x", split: test}  # testmini\n.*/y", split: test}  # test',
        ),
        (
            {f"data/train_{kind}-00000-of-00001.parquet": parquet(1) for kind in "ab"},
            "",
            {},
            "does not make clear",
        ),
        ({"README.md": card(a={"train": "gone-*"})}, "", {}, "lists files that it lacks"),
        (
            {"README.md": card(a={"test": "x.jsonl"}), "x.jsonl": lines(1)},
            "",
            {},
            "leaves nothing to train on",
        ),
        (
            {"README.md": "---\nconfigs: [{data_files: [{path: a}]}]\n---\n"},
            "",
            {},
            "does not list its files as",
        ),
        ({"sums.py": "import datasets"}, "", {}, "built by a script"),
    ],
)
def test_what_is_unclear_stops_the_run(tmp_path, hub, files, path, keys, said):
    hub.commit("acme/sums", files)

    with pytest.raises(RecipeError, match=said) as caught:
        from_hub(tmp_path, ROOT + path, **keys)

    assert not isinstance(caught.value, NoFiles)


@pytest.mark.parametrize("revision", ["refs/convert/parquet", "refs%2Fconvert%2Fparquet", "~parquet"])
def test_a_revision_may_be_one_of_the_hubs_own_references(hub, revision):
    hub.commit("acme/sums", {"a/b": "converted"}, "refs/convert/parquet")

    assert place_of(f"{ROOT}@{revision}/a/b").read_bytes() == b"converted"


def test_an_evaluation_set_gives_its_held_out_splits(tmp_path, hub):
    hub.commit("acme/sums", LIKE_GSM8K)

    result = run(tmp_path, sums(1, 20, 31), curate={"decontaminate": [{"path": ROOT, "config": "main"}]})

    assert result.records["kept"] == 2


def test_a_gated_data_set_needs_the_token_which_goes_nowhere_else(tmp_path, hub, monkeypatch):
    hub.commit("acme/sums", {"a.parquet": parquet(1)})
    hub.gated.add("acme/sums")
    with pytest.raises(RecipeError, match=r"acme/sums is gated.*HF_TOKEN"):
        from_hub(tmp_path)

    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n")

    assert from_hub(tmp_path).records["kept"] == 1
    assert {headers["Authorization"] for _, path, headers in hub.requests if path.startswith("/cdn")} == {
        None
    }
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_ranges_are_read_in_pieces_through_faults_and_nothing_is_cached(tmp_path, hub, monkeypatch):
    def flaky(request):
        if len(hub.requests) % 3 == 1:
            request.close_connection = True
            return request.answer(206, {"Content-Length": 9}, b"") if request.command == "GET" else True
        return len(hub.requests) % 3 == 2 and "/resolve/" in request.path and request.refuse(503, "Busy")

    data = bytes(range(256)) * 4
    commit = hub.commit("acme/sums", {"a": data})
    monkeypatch.setattr("packline.storage.remote.hub.PIECE_BYTES", 300)
    hub.fault, place = flaky, place_of(f"{ROOT}@{commit}/a")

    assert (place.read_bytes(), place.read_range(500, 2000), place.read_range(2000, 2001)) == (
        data,
        data[500:],
        b"",
    )
    assert not (tmp_path / "cache").exists()
    hub.fault = lambda request: request.refuse(503, "Busy")
    with pytest.raises(TransientError, match="kept answering 503"):
        place.read_bytes()


def test_init_asks_for_the_configuration_and_then_pins_the_commit(tmp_path, hub, monkeypatch):
    from packline.cli.samples.init import init

    def init_with(data, config=None):
        init(data, config, str(EXAMPLE_MODEL), None, None, {}, "recipe.yaml", [])

    commit = hub.commit("acme/sums", LIKE_GSM8K)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RecipeError, match=r"main, socratic\. Choose one, as with `--config main`"):
        init_with("acme/sums")
    with pytest.raises(RecipeError, match=r"acme/typo does not exist on this disk.*\n.*has no dataset"):
        init_with("acme/typo")
    asked = len(hub.requests)
    Path("data").mkdir()
    for local in ("acme/sums.jsonl", "data/typo"):
        with pytest.raises(NoFiles):
            init_with(local)
    assert len(hub.requests) == asked

    init_with("acme/sums", "main")

    keys = yaml.safe_load(Path("recipe.yaml").read_text())
    assert (keys["name"], keys["sources"]) == ("sums", [{"path": f"{ROOT}@{commit}", "config": "main"}])
    assert not [headers for headers in hub.downloads(".parquet") if not headers["Range"]]
    assert sizes(packline.run("recipe.yaml")) == {"train": 10, "test": 3}


def test_a_reader_takes_an_output_that_was_uploaded_and_stays_at_one_commit(tmp_path, hub):
    result = run(tmp_path, sums(*range(20)))
    hub.commit("acme/sums", version_bytes(result))
    reader = packline.Reader(ROOT, batch_size=1)

    hub.commit("acme/sums", {"README.md": "Gone."})

    found, expected = (
        [batch["input_ids"].tolist() for batch in each]
        for each in (reader, packline.Reader(result.output, batch_size=1))
    )
    assert found == expected != []


def test_workers_share_one_download(tmp_path, hub):
    hub.commit("acme/sums", {"a.jsonl": lines(*range(300))})

    result = run(tmp_path, sources=[{"path": ROOT}], engine={"workers": 2}, shards={"source_size": 3000})

    assert result.records["kept"] == 300 and built(result)["export"] > 4
    assert len([headers for headers in hub.downloads("a.jsonl") if not headers["Range"]]) == 1


def test_a_real_repository_is_read_through_its_uri(tmp_path, monkeypatch):
    from huggingface_hub import constants, hf_hub_download

    need_smollm2()
    expected = Path(hf_hub_download(SMOLLM2, "merges.txt")).read_bytes()
    by_name = run(tmp_path, sums(1), tokenizer={"path": SMOLLM2}, chat={"template": None})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    place = place_of(f"hf://{SMOLLM2}/merges.txt").pinned()

    assert re.fullmatch(rf"hf://{SMOLLM2}@[0-9a-f]{{40}}/merges\.txt", str(place))
    assert (place.size(), place.read_range(100, 200), place.read_bytes()) == (
        len(expected),
        expected[100:200],
        expected,
    )
    source = {"path": str(place), "format": "text"}
    assert (
        run(
            tmp_path / "text",
            sources=[source],
            output={"trainer": "messages"},
            pack={"length": None},
            tokenizer=None,
            chat=None,
        ).records["kept"]
        == 1
    )
    by_uri = run(tmp_path, tokenizer={"path": f"hf://{SMOLLM2}"}, chat={"template": None})
    assert by_uri.fingerprint == by_name.fingerprint
