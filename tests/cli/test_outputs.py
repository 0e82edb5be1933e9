"""`packline verify` and `packline inspect`, on copies of an output with no store or recipe beside them."""

import hashlib
import json
import shutil
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from packline.cli import main
from packline.cli.outputs import verify as outputs
from packline.engines.local import LocalEngine
from packline.output.version import read_version
from packline.storage import place_of
from tests.support import TOKEN_FORMATS, origins, packline, run, version_bytes, write_lines
from tests.trainers.outputs import RECORDS, build, our_rows

pytestmark = pytest.mark.slow

EVERY_FORMAT = [
    *({"trainer": "megatron", "format": name} for name in TOKEN_FORMATS),
    {"trainer": "megatron", "format": "tfrecord", "compression": "gzip"},
    {"trainer": "olmo"},
    {"trainer": "messages", "format": "jsonl"},
    {"trainer": "messages", "format": "parquet", "max_shard_size": "2MB"},  # or each record would get a file
]


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(outputs, "LocalEngine", lambda _, scratch: LocalEngine(1, scratch))

    def command(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), "".join(capsys.readouterr())

    return command


def copy_of(folder, kind, output, **changes):
    result = build(folder / "made", kind, {"max_shard_size": "60KB"} | output, **changes)
    return result, Path(shutil.copytree(result.output, folder / "copy"))


def reseal(folder):
    """Make the manifest's checksums those of the files as they are now."""
    manifest = json.loads((folder / "manifest.json").read_text())
    for file in manifest["splits"]["train"]["files"]:
        for part in [file["file"], file["origins"], *file["companions"]]:
            data = (folder / part["name"]).read_bytes()
            part.update(size=len(data), sha256=hashlib.sha256(data).hexdigest())
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_an_output_and_its_copy_pass(tmp_path):
    result, copy = copy_of(tmp_path, "chats", {})

    for folder in (Path(result.output).parent, copy):
        done = packline("verify", folder)

        assert done.returncode == 0
        assert f"train: {result.splits['train']['rows']} rows, 60 samples" in done.stdout


@pytest.mark.parametrize("output", EVERY_FORMAT, ids=str)
def test_any_file_that_is_changed_cut_or_lost_is_named(tmp_path, command, output):
    _, copy = copy_of(tmp_path, "texts", output, pack={"length": 1024})
    assert command("verify", copy)[0] == 0

    for path in [path for path in copy.rglob("*") if path.is_file() and path.name != "manifest.json"]:
        whole = path.read_bytes()
        for damaged in (whole[:-1] + bytes([whole[-1] ^ 1]), whole[:-1], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)

            status, said = command("verify", copy)

            assert (status, said.count(str(copy)), str(path) in said) == (1, 1, True)
        path.write_bytes(whole)


@pytest.mark.parametrize("output", EVERY_FORMAT, ids=str)
def test_no_garbage_under_a_matching_checksum_gives_a_traceback(tmp_path, command, output):
    _, copy = copy_of(tmp_path, "texts", output, pack={"length": 1024})
    rng = np.random.default_rng(0)

    for path in [*copy.glob("train-*"), *copy.glob("origins/*")]:
        whole = path.read_bytes()
        for damaged in (b"", whole[: len(whole) // 2], whole[:20] + rng.bytes(len(whole) - 20)):
            path.write_bytes(damaged)
            reseal(copy)

            status, said = command("verify", copy)

            assert (status, "did not read back" in said) == (1, True), path
        path.write_bytes(whole)


def test_every_damaged_file_is_named_and_so_is_one_that_does_not_belong(tmp_path, command):
    _, copy = copy_of(tmp_path, "chats", {"max_shard_size": "30KB"})
    first, second, third, *_ = sorted(copy.glob("train-*"))
    first.unlink()
    second.rename(copy / "train-old.parquet")

    status, said = command("verify", copy)

    assert status == 1
    assert [each.name in said for each in (first, second, copy / "train-old.parquet", third)] == [1, 1, 1, 0]


def test_damage_to_the_manifest_is_blamed_on_it_and_a_rerun_mends_it(tmp_path, command):
    manifest = Path(build(tmp_path, "chats", {}).manifest)
    whole = manifest.read_text()
    words = ['"kept": 60', '"other_files', '"train', '"pad_id": 7', '"chats.jsonl', '"generic', '"splits']

    for word in words:
        manifest.write_text(whole.replace(word, word + "1"))

        for name in ("verify", "inspect"):
            status, said = command(name, manifest.parent)
            assert (status, f"{manifest} is damaged" in said) == (1, True)
        build(tmp_path, "chats", {})
        assert manifest.read_text() == whole


def test_a_record_file_anywhere_below_a_mindrecord_version_is_a_stray(tmp_path, command):
    _, copy = copy_of(tmp_path, "chats", {"trainer": "mindformers"})
    write_lines(copy / "backup" / "old.mindrecord", [""])

    status, said = command("verify", copy)

    assert (status, said.strip().endswith("Move it away."), "old.mindrecord" in said) == (1, True, True)


@pytest.mark.parametrize(
    ("trainer", "kind"),
    [(name, "chats") for name in ("generic", "trl", "mindformers", "yizhao", "megatron_bridge")]
    + [("megatron", "texts"), ("trl", "pairs")],
)
def test_columns_that_disagree_are_caught_even_under_a_matching_checksum(tmp_path, command, trainer, kind):
    result, copy = copy_of(tmp_path, kind, {"trainer": trainer, "format": "arrow", "max_shard_size": "9MB"})
    [path], layout = copy.glob("train-*"), read_version(place_of(copy)).layout

    def verdict(name, change):
        rows = pa.ipc.open_stream(result.splits["train"]["files"][0]).read_all().to_pylist()
        rows[1][name] = change(rows[1][name])
        batch = pa.RecordBatch.from_pylist(rows, layout.file_spec.schema)
        layout.file_format.write(path, [batch], layout.file_spec)
        reseal(copy)
        status, said = command("verify", copy)
        return said if status == 1 and path.name in said else "passed"

    for name in layout.file_spec.widths:
        assert verdict(name, list) == "passed"
        assert verdict(name, lambda values: values[:-1]) != "passed"
        assert verdict(name, lambda values: [*values, 1]) != "passed"
        if name.endswith("_ids") and name not in ("position_ids", "segment_ids"):
            for wrong in (150_001, -1):
                said = verdict(name, lambda values, wrong=wrong: [wrong, *values[1:]])
                assert f"row 1 has the id {wrong}, outside the vocabulary" in said
        else:
            assert verdict(name, lambda values: [values[0] + 1, *values[1:]]) != "passed"
            assert verdict(name, lambda values: [*values[:-1], abs(values[-1]) + 1]) != "passed"
            if len(set(our_rows(result)[1][name])) > 1 and (trainer, name) != (
                "megatron_bridge",
                "loss_mask",
            ):
                assert verdict(name, lambda values: values[1:] + values[:1]) != "passed"


def test_a_rerun_puts_back_any_file_that_is_lost(tmp_path):
    result = build(tmp_path, "chats", {"format": "mds"})
    whole = version_bytes(result)

    for name in ("index.json", "README.md", "tokens.vocabulary"):
        Path(result.output, name).write_text("?")

        assert version_bytes(build(tmp_path, "chats", {"format": "mds"})) == whole


@pytest.mark.parametrize(
    ("trainer", "name"),
    [
        *[("generic", "parquet"), ("trl", "arrow"), ("mindformers", "mindrecord")],
        *[("yizhao", "tfrecord"), ("megatron_bridge", "mds")],
    ],
)
def test_inspect_shows_a_row_with_each_samples_file_and_line(tmp_path, command, trainer, name):
    result, copy = copy_of(tmp_path, "chats", {"trainer": trainer, "format": name})
    last = origins(result)[-1]["row"]
    lines = [each["line"] for each in takewhile(lambda each: each["row"] == last, origins(result)[::-1])][
        ::-1
    ]
    shutil.rmtree(tmp_path / "made")

    status, shown = command("inspect", copy, "--row", result.splits["train"]["rows"] - 1)

    assert status == 0
    for line, sample in zip(lines, shown.split("\n── ")[1:], strict=True):
        *_, question, reply = (each["content"] for each in RECORDS["chats"][line - 1]["messages"])
        assert sample.startswith(f"chats.jsonl, line {line}: ")
        assert sample.rstrip().endswith(f"{question}<|im_end|>\n<|im_start|>assistant\n⟦{reply}<|im_end|>⟧")


@pytest.mark.parametrize("trainer", ["generic", "trl"])
def test_inspect_names_the_sides_of_a_pair(tmp_path, command, trainer):
    result = run(tmp_path, [{"prompt": "Q", "chosen": "yes", "rejected": "no"}], output={"trainer": trainer})

    _, shown = command("inspect", Path(result.output).parent)

    assert shown.index("1 (chosen)") < shown.index("⟦yes") < shown.index("1 (rejected)") < shown.index("⟦no")


def test_inspect_tells_files_of_one_name_apart_and_refuses_a_wrong_call(tmp_path, command):
    for name in "ab":
        write_lines(tmp_path / name / "part.jsonl", ["", {"text": f"so text {name}"}])
    result = run(tmp_path, sources=[{"path": "a"}, {"path": "b"}], output={"trainer": "megatron"})

    _, shown = command("inspect", result.output, "--row", 1)

    assert "sources[1], part.jsonl, line 2" in shown
    assert "text b</s>⟧" in shown
    for target, flags, said in [
        (result.output, ["--row", 2], "has the rows 0 to 1"),
        (result.output, ["-n", 2], "are for a recipe"),
        (tmp_path / "recipe.yaml", ["--row", 0], "is a file. To see a written row"),
        (result.splits["train"]["files"][0], [], "is a file. To see a written row"),
    ]:
        status, shown = command("inspect", target, *flags)
        assert (status, said in shown) == (2, True)
