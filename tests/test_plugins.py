"""The plugin in docs/plugins.md, installed as a package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from packline.errors import PacklineError, Rejected
from packline.model.rows import Rows
from packline.plugins import Example, Message, Schema
from packline.sources.schemas.fields import Fields, Reading
from packline.sources.schemas.records.plugged_in import read_with_plugin
from packline.trainers.base import RowSpec
from packline.trainers.plugged_in import guarded
from tests.docs.pages import blocks_of
from tests.support import ROOT, from_tokens, need, need_spark, packline, python_of, read_lines, write_recipe

RECORDS = [{"ask": f"Why {n}", "reply": "So " * n, "stars": n % 5} for n in range(1, 31)] + [
    {"ask": "Q"},
    {"stars": 1},
]
PLUGGED_IN = {
    "sources": [{"path": "data", "schema": "rated"}],
    "curate": {"filters": [{"stars": 0}]},
    "output": {"trainer": "weighted"},
    "shards": {"source_size": 1000},
    "max_rejected": 0.5,
}
READ = "import packline, sys; print(next(iter(packline.Reader(sys.argv[1], batch_size=30)))['weight'].sum())"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    uv, folder = ROOT / ".venvs" / "uv" / "bin" / "uv", tmp_path_factory.mktemp("plugin")
    site = tmp_path_factory.mktemp("site")
    need(uv.exists(), "uv, which `make install` fetches")
    for block, name in zip(blocks_of("plugins.md"), ["rated.py", "pyproject.toml"], strict=True):
        (folder / name).write_text(block.text)
    install = [
        uv,
        "pip",
        "install",
        "--quiet",
        "--python",
        sys.executable,
        "--target",
        site,
        folder,
    ]
    subprocess.run(install, check=True)
    return site


@pytest.fixture
def site(installed, tmp_path, monkeypatch):
    """A copy of the installed package, which child processes find."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return shutil.copytree(installed, tmp_path / "site")


def result_of(*arguments):
    done = packline("run", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def failure_of(*arguments):
    done = packline(*arguments)
    assert done.returncode and "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.slow
def test_a_plugins_schema_and_trainer_give_the_same_bytes_on_both_engines(site, tmp_path):
    need_spark()
    results = [
        result_of(write_recipe(tmp_path / kind, RECORDS, engine={"kind": kind, "workers": 2}, **PLUGGED_IN))
        for kind in ("local", "spark")
    ]

    [local], [on_spark] = (each["splits"]["train"]["files"] for each in results)
    assert Path(local).read_bytes() == Path(on_spark).read_bytes()
    rows = sorted(pq.read_table(local).to_pylist(), key=lambda row: len(row["input_ids"]))
    assert [row["weight"] for row in rows] == [[pytest.approx(each["stars"] / 5)] for each in RECORDS[:30]]
    assert [each["reason"] for each in read_lines(results[1]["rejects"])] == ["no_stars", "schema_failed"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parquet", "arrow", "json_rows"])
def test_a_float_column_is_verified_and_read_in_each_format_that_holds_it(site, tmp_path, name):
    result = result_of(write_recipe(tmp_path, RECORDS, **PLUGGED_IN), "--set", f"output.format={name}")

    total = subprocess.check_output([sys.executable, "-c", READ, result["output"]], text=True)

    assert float(total) == pytest.approx(sum(each["stars"] / 5 for each in RECORDS[:30]))
    assert "⟦So " in packline("inspect", result["output"]).stdout


@pytest.mark.slow
def test_a_plugins_filter_takes_settings_and_gives_its_name_as_the_reason(site, tmp_path):
    recipe = write_recipe(tmp_path, RECORDS, **PLUGGED_IN)

    result = result_of(recipe, "--set", "curate.filters=[{stars: 3}]")

    assert result["records"]["filtered"] == {"stars": 18}
    assert "stars: expected the fewest stars" in failure_of("run", recipe, "--set", "curate.filters=[stars]")


@pytest.mark.slow
def test_a_float_column_reaches_torch_as_floats(site, tmp_path):
    output = result_of(write_recipe(tmp_path, RECORDS, **PLUGGED_IN))["output"]
    read = READ.replace("batch_size=30)", "batch_size=30).data_loader()").replace(".sum()", ".sum().item()")

    total = subprocess.check_output([python_of("torch"), "-c", read, output], text=True)

    assert float(total) == pytest.approx(sum(each["stars"] / 5 for each in RECORDS[:30]))


@pytest.mark.slow
def test_a_new_version_or_new_code_of_a_plugin_builds_its_results_again(site, tmp_path):
    recipe = write_recipe(tmp_path, RECORDS, **PLUGGED_IN)
    results = [result_of(recipe), result_of(recipe)]
    for path, old, new in [
        ("rated-1.0.dist-info/METADATA", "Version: 1.0", "Version: 1.1"),
        ("rated.py", "/ 5", "/ 4"),
    ]:
        (site / path).write_text((site / path).read_text().replace(old, new))
        results.append(result_of(recipe))

    assert [each["stages"]["export"]["why"] for each in results] == [
        "first run",
        "",
        *["a schema's plugin changed"] * 2,
    ]
    assert len({each["fingerprint"] for each in results}) == 3
    assert json.loads(Path(results[-1]["manifest"]).read_text())["plugins"][0]["version"] == "1.1"


@pytest.mark.slow
def test_what_would_lose_a_label_and_a_plugin_that_is_broken_or_missing_are_named(site, tmp_path):
    recipe = write_recipe(tmp_path, RECORDS, **PLUGGED_IN)
    output = result_of(recipe)["output"]

    assert "the generic trainer would drop it" in failure_of("run", recipe, "--set", "output.trainer=generic")
    assert "weight is float32, and mds files hold only int32" in failure_of(
        "run", recipe, "--set", "output.format=mds"
    )
    unlabelled = [
        "--set",
        "sources.0.schema=null",
        "--set",
        "sources.0.columns={prompt: ask, completion: reply}",
    ]
    assert "some records have no label" in failure_of("run", recipe, *unlabelled)
    (site / "rated.py").write_text("import nowhere")
    assert "(rated:Stars of rated 1.0) could not be loaded: ModuleNotFoundError" in failure_of("run", recipe)
    shutil.rmtree(site)
    assert "If a plugin provides this trainer, install the plugin" in failure_of("run", recipe)
    assert "the trainer weighted from the plugin rated 1.0, which is not installed" in failure_of(
        "verify", output
    )


@pytest.mark.slow
def test_an_executor_without_the_plugin_stops_the_run(site, tmp_path, monkeypatch):
    need_spark()
    monkeypatch.delenv("PYTHONPATH")
    recipe = write_recipe(tmp_path, RECORDS, engine={"kind": "spark"}, **PLUGGED_IN)
    only_on_the_driver = (
        f"import sys; sys.path.append({str(site)!r}); from packline.cli import main; sys.exit(main())"
    )

    done = subprocess.run(
        [sys.executable, "-c", only_on_the_driver, "run", recipe], capture_output=True, text=True
    )

    assert done.returncode == 2
    assert (
        f"from the plugin rated 1.0, and the executor on {os.uname().nodename} does not have it"
        in done.stderr
    )


def example_trainer(old, new):
    code = blocks_of("plugins.md")[0].text
    assert old in code
    exec(code.replace(old, new), names := {"__name__": "rated"})
    return guarded(names["Weighted"](), "The plugin")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('["label"], "float32")', '["label"])', r"`encode`: .*don't fit int32.* at line \d+ of rated"),
        ('rows.samples["label"]', "rows.samples.ids", "has 5 values, and needs 2"),
        ('dtype="float32"', 'dtype="float64"', "weight must be a list of float64"),
        ('dtype="float32"', "padding=0.5", "`columns`: .*don't fit int32"),
        (
            '"labels": plugins.per_token',
            '"label": plugins.per_token',
            "columns must be input_ids, labels, weight",
        ),
        ("pa.record_batch(", "pa.table(", "must return a pyarrow.RecordBatch"),
        ("spec.length, padding=spec.pad_id", "2", "each row of input_ids must have from 1 to 2 values"),
        ("label=weights", "score=weights", "`decode`: .*need their `label`"),
        ("ids=ids", "ids=nowhere", "`decode`: NameError"),
    ],
)
def test_a_mistake_in_a_plugins_trainer_is_named(old, new, said):
    samples = from_tokens(range(5), [1] * 5, [3, 2]).with_columns(label=[0.5, 1.0])
    rows, spec, trainer = Rows(samples, np.arange(2)), RowSpec(4, False, 0, 1), example_trainer(old, new)
    outline = Rows(samples.without("label"), np.arange(2))

    with pytest.raises(PacklineError, match=f"The plugin failed in .*{said}"):
        trainer.decode(trainer.encode(rows, spec), outline, spec)


def read_given(example):
    return read_with_plugin("given", Given(), {"example": example}, Fields({}, Reading()))


class Given(Schema):
    def read(self, record):
        return record["example"]


QUESTION, REPLY, OTHER = Message("user", "Q"), Message("assistant", "A"), Message("assistant", "B")


@pytest.mark.parametrize(
    ("example", "reason"),
    [
        (None, "schema_failed"),
        (Example([QUESTION, Message("assistant", 7)]), "schema_failed"),
        (Example([QUESTION, REPLY], label=float("nan")), "schema_failed"),
        (Example([QUESTION, Message("bot", "A")]), "unknown_role"),
        (Example([QUESTION]), "no_reply"),
        (Example([]), "no_reply"),
        (Example.of_text(" "), "empty_text"),
        (Example([QUESTION, REPLY], tools="[7]"), "bad_tool_data"),
        (Example([QUESTION, REPLY], [QUESTION, REPLY]), "bad_pair"),
    ],
)
def test_a_plugins_example_is_held_to_the_usual_rules(example, reason):
    with pytest.raises(Rejected) as caught:
        read_given(example)

    assert caught.value.reason == reason


def test_the_replies_that_both_sides_of_a_plugins_pair_have_are_not_trained():
    start = [QUESTION, REPLY, QUESTION]

    pair = read_given(Example([*start, REPLY], [*start, OTHER]))

    assert [[each.switched_off for each in side] for side in pair.sides] == [[False, True, False, False]] * 2


def test_a_plugins_schema_may_give_a_prompt_alone_only_for_rl():
    class Prompts(Schema):
        def read(self, record):
            return Example([Message("user", record["ask"])])

    def read(task):
        return read_with_plugin("prompts", Prompts(), {"ask": "Q"}, Fields({"ask": "Q"}, Reading(task=task)))

    assert read("rl").roles == ("user",)
    with pytest.raises(Rejected, match="reply"):
        read(None)
