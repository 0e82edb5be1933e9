from datetime import date

import pytest

from packline import Recipe, RecipeError
from packline.recipe.dates import Interval, fill_dates, interval_of

TEXT = """\
name: demo
sources:
  - path: data/{{ ds }}/*.jsonl
tokenizer:
  path: model
pack:
  length: 512
output:
  path: out
"""


def load(tmp_path, text=TEXT, overrides=None):
    (tmp_path / "r.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Recipe.load(tmp_path / "r.yaml", overrides)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("length", "lenght", "line 7: pack.lenght is not a known key. Did you mean length?"),
        ("pack:", "length: 1\npack:", "line 6: length is not a known key. Did you mean pack.length?"),
        ("512", "512\n  strategy: bestfit", "line 8: pack.strategy: 'bestfit' is not one of"),
        ("path: out", "path: out\n  format: parqet", "Did you mean parquet?"),
        ("512", "long", "line 7: pack.length: expected a whole number, found 'long'"),
        ("pack:", "curate: {dedup: true}\npack:", "line 6: curate.dedup: True is not one of: exact, near"),
        ("pack:", "curate: {splits: {test: 2}}\npack:", "Write 2% as 0.02"),
        ("pack:", "curate: {splits: {test: 2%}}\npack:", "expected a number of 0 or more for test"),
        ("pack:", "curate: {splits: {train: 0.8, test: 0.1}}\npack:", "add up to 0.9, not 1"),
        ("pack:", "curate: {splits: {held-out: 0.1}}\npack:", "'held-out' can't name a split"),
        ("pack:", "curate: {decontaminate: [{path: e, mach: q}]}\npack:", "Did you mean match?"),
        ("512", "512\n  mix: {weight: {a: 1}}", "pack.mix.weight is not a known key. Did you mean weights?"),
        ("512", "512\n  mix: {weights: {a: 0}}", "at least one source a weight above 0"),
        ("512", "512\n  mix: {weights: {a: 1}}", "sources[0] has none. Give it a name"),
        ("\n  - path: data/{{ ds }}/*.jsonl", " data/?.jsonl", "found 'data/?.jsonl'."),
        ("512", "true", "expected a whole number"),
        ("512", "0", "expected at least 2"),
        ("512", "512\n  length: 1", "line 8: length is also set on line 7"),
        ("512", "512\n  shuffle: false", "best_fit always shuffles"),
        ("pack:\n  length: 512\n", "", "pack.length is missing"),
        ("\n  path: model", " model", "line 4: tokenizer: expected keys below it, such as `path:`"),
        ("{{ ds }}", "{{ day }}", "line 3: sources[0].path: {{ day }} is not known"),
        ("path: out", "path: out\n  max_shard_size: big", "Write it like 500MB"),
        ("path: out", "path: hdfs://head/out", "hdfs:// locations are not supported"),
        ("name: demo", "name:\xa0demo", "line 1: a no-break space"),
        ("  length", "\tlength", "line 7: not valid YAML"),
        ("name: demo", "name: demo\nmax_rejected: .nan", "max_rejected: expected a number"),
        ("name: demo", "name: &a [*a]", "levels deep"),
        ("name: demo", "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("path: out", f"path: out\n  max_shard_size: {'9' * 400}MB", "Write it like 500MB"),
        ("name: demo", "name: demo\nengine: {master: cluster}", "engine.master: expected local[N]"),
        ("name: demo", "name: demo\nengine: {master: 'sc://a:1;token=b'}", "engine.master: expected sc://"),
        ("name: demo", "name: demo\nengine: {master: 'sc://a:1/?token=b'}", "engine.master: expected sc://"),
        ("512", "512\n  overflow: splitt", "Did you mean split?"),
        ("pack:", "chat: {date: today}\npack:", "line 6: chat.date: 'today' is not a date"),
        ("pack:", "chat: {variables: [a]}\npack:", "chat.variables: expected keys with values"),
        ("pack:", "chat: {variables: {tools: []}}\npack:", "tools comes from each record"),
        ("pack:", "chat: {variables: {a: !!binary aGk=}}\npack:", "expected only text, numbers"),
        ("path: model", "path: model\n  specials: [a]", "Add tokenizer.pattern"),
        ("path: model", "path: model\n  pattern: a\n  preset: yizhao", "Give the preset, or those two"),
        (
            "path: model",
            "path: model\n  pattern: a\n  specials: {a: b}",
            "line 7: tokenizer.specials: expected",
        ),
        ("path: model", "path: model\n  pattern: a\n  specials: [a, a]", "listed twice"),
        ("tokenizer:", "    table: t\ntokenizer:", "give only one of path and table"),
        ("tokenizer:", "    args: {a: 1}\ntokenizer:", "args goes with sql"),
        ("tokenizer:", "    columns: {act: prompt}\ntokenizer:", "packline's field comes first"),
        ("tokenizer:", "    columns: {prompt: 0}\ntokenizer:", "columns count from 1"),
        ("tokenizer:", "    encoding: rot13\ntokenizer:", "not a known encoding"),
        ("tokenizer:", "  - sql: SELECT '{{ ds }}'\ntokenizer:", "dates are never spliced"),
        (TEXT, "", "a recipe holds keys"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_the_way_out(tmp_path, old, new, message):
    with pytest.raises(RecipeError) as caught:
        load(tmp_path, TEXT.replace(old, new))

    assert str(caught.value).startswith(str(tmp_path / "r.yaml"))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sources.0.repeat": 2}, r"mix can't be combined with sources\[0\].repeat"),
        ({"sources.0.split": "test"}, "web, which is held out"),
        ({"pack.mix.weights.wbe": 1}, "Did you mean web"),
        ({"pack.mix.weights": {"web": 1}}, "lacks books"),
    ],
)
def test_a_mix_must_suit_the_sources(tmp_path, changes, message):
    keys = {"sources": [{"path": name, "name": name} for name in ("web", "books")]}
    keys |= {"pack.mix.weights.web": "0.7", "pack.mix.weights.books": "0.3", "pack.mix.tokens": "2e9"}

    assert load(tmp_path, overrides=keys).pack.mix.tokens == 2 * 10**9
    with pytest.raises(RecipeError, match=message):
        load(tmp_path, overrides=keys | changes)


@pytest.mark.parametrize(
    "saved",
    [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n"), TEXT + "chat:\nengine:\n"],
    ids=["bom", "utf16", "crlf", "empty sections"],
)
def test_how_a_recipe_was_saved_changes_nothing(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path)


def test_numbers_and_words_mean_what_they_look_like(tmp_path):
    text = TEXT.replace("demo", "no").replace("512", "0512").replace("path: out", "path: 2026-01-31")

    recipe = load(tmp_path, text + "  max_shard_size: 1.5 KiB\nmax_rejected: 1e-3\n")

    assert (recipe.name, recipe.pack.length, recipe.output.path) == ("no", 512, "2026-01-31")
    assert (recipe.output.max_shard_size, recipe.max_rejected) == (1536, 0.001)


def test_an_override_takes_the_type_of_its_key(tmp_path):
    overrides = {
        "name": "2024",
        "pack.length": "64",
        "pack.strategy": "none",
        "sources.0.path": "{{ ds }}.jsonl",
        "sources[0].name": "1.10",
        "engine.workers": 3,
        "engine.conf.spark.driver.memory": "2g",
    }

    recipe = load(tmp_path, overrides=overrides)

    assert (recipe.name, recipe.pack.length, recipe.pack.strategy) == ("2024", 64, "none")
    assert (recipe.sources[0].path, recipe.sources[0].name) == ("{{ ds }}.jsonl", "1.10")
    assert (recipe.engine.workers, recipe.engine.conf) == (3, {"spark.driver.memory": "2g"})


@pytest.mark.parametrize("key", ["pack.lenght", "sources.3.path", "name.x", "sources.path", "..."])
def test_an_override_of_no_such_key_is_refused(tmp_path, key):
    with pytest.raises(RecipeError):
        load(tmp_path, overrides={key: "1"})


def test_a_recipe_made_in_python_is_checked_too():
    with pytest.raises(RecipeError, match=r"pack\.length is missing"):
        Recipe(name="x", sources=[{"path": "d"}], tokenizer={"path": "t"}, output={"path": "o"})


@pytest.mark.parametrize(
    "conf", ["conf: {a: [hunter2]}", "conf: hunter2", "conf: {a: hunter2: b}", "cnf: hunter2"]
)
def test_no_error_shows_a_spark_setting(tmp_path, conf):
    with pytest.raises(RecipeError) as caught:
        load(tmp_path, f"{TEXT}engine:\n  {conf}\n")

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("day", ["tomorrow", 20260131, date.max])
def test_what_is_not_a_day_is_refused(day):
    with pytest.raises(RecipeError, match="is not a date"):
        interval_of(day)


def test_dates_are_filled_in():
    filled = fill_dates(
        "{{ds}} {{ ds_add(ds, -90) }} {{ data_interval_end }}", Interval.of_day(date(2026, 4, 1))
    )

    assert filled == "2026-04-01 2026-01-01 2026-04-02 00:00:00+00:00"
    with pytest.raises(RecipeError, match="before the year 1"):
        fill_dates("{{ ds_add(ds, -90) }}", Interval.of_day(date.min))


def test_a_master_means_spark_unless_the_kind_says_otherwise(tmp_path):
    text = TEXT + "engine: {master: 'local[2]'}"

    assert load(tmp_path, text).engine.kind == "spark"
    assert load(tmp_path, text, {"engine.kind": "local"}).engine.kind == "local"


def test_overrides_give_a_templates_variables_their_types(tmp_path):
    overrides = {
        "chat.variables.enable_thinking": "false",
        "chat.date": date(2026, 1, 31),
        "chat.template": "none",
    }

    chat = load(tmp_path, overrides=overrides).chat

    assert (chat.variables, chat.date, chat.template) == ({"enable_thinking": False}, "2026-01-31", "none")


def test_null_unsets_a_key_that_takes_text(tmp_path):
    text = TEXT.replace("path: model", "path: model\n  revision: abc")

    recipe = load(tmp_path, text, {"tokenizer.revision": "null", "sources.0.columns.split": "null"})

    assert (recipe.tokenizer.revision, recipe.sources[0].columns) == (None, {"split": None})
