"""YAML blocks: a whole recipe as it stands, and some keys as changes to a small one."""

import packline
from packline.airflow import build_dag
from packline.recipe.loading import read_yaml
from tests.docs.workspace import DAY
from tests.support import write_recipe


def recipe(work, text, overrides=None):
    path = work.folder / "shown.yaml"
    path.write_text(text, encoding="utf-8")
    keys, _ = read_yaml(path)
    if "name" not in keys:
        own_template = {"chat": {"template": None}} if "preset" in keys.get("tokenizer", {}) else {}
        path = write_recipe(work.folder, **own_template | keys)
    loaded = packline.Recipe.load(path)
    if "airflow" in keys:
        build_dag(path)
    # The tests in clusters/, places/ and stages/test_queries.py run such recipes.
    if "s3://" in str(keys) or loaded.engine.kind == "spark" or not all(each.path for each in loaded.sources):
        return
    work.result = packline.run(packline.Recipe.load(path, overrides), date=DAY)
    work.names["folder"] = work.result.output


def small_mix(work, text):
    recipe(work, text, {"pack.mix.tokens": 2000})


def written_by_init(work, text):
    written, _ = read_yaml(work.folder / "recipe.yaml")

    recipe(work, text)

    assert read_yaml(work.folder / "shown.yaml")[0].items() <= written.items()
