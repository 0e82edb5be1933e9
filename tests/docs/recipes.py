"""YAML blocks: a whole recipe as it stands, and some keys as changes to a small one."""

import packline
from packline.airflow import build_dag
from packline.recipe.loading import read_yaml
from tests.docs.workspace import DAY
from tests.media.pictures import write_vision_model
from tests.support import parquet_rows, write_recipe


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


def for_vision(work, text):
    """Each block adds to the one before. A folder with the model's name comes before the hub."""
    write_vision_model(
        work.folder / "HuggingFaceTB" / "SmolVLM-256M-Instruct",
        "idefics3",
        preprocessor_config={"max_image_size": {"longest_edge": 512}},
    )
    work.names["recipe"] = work.names.get("recipe", "name: photos\n") + text

    recipe(work, work.names["recipe"])

    assert "image_numbers" in parquet_rows(work.result)[0]
