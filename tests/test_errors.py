"""Errors carry their facts as data."""

import pickle

import pytest

import packline
from packline import PacklineError, RecipeError
from packline.engines.spark.error_messages import _decode_packline_error, sent_to_driver
from tests.support import chat, run, write_recipe


def problem_of(folder, records, **changes):
    with pytest.raises(PacklineError) as caught:
        run(folder, records, **changes)
    return caught.value.problems[0]


def test_a_damaged_file_gives_its_path_line_and_remedy(tmp_path):
    problem = problem_of(tmp_path, [chat("Q", "A"), "\0" * 99])

    assert (problem.file, problem.line) == (str(tmp_path / "data" / "chats.jsonl"), 2)
    assert "copy or export it again" in problem.remedy


def test_a_source_that_is_wrong_gives_its_key_and_field(tmp_path):
    missing = problem_of(tmp_path, None, sources=[{"path": "nowhere"}])
    misspelled = problem_of(tmp_path, [chat("Q", "A")], sources=[{"path": "data", "columns": {"id": "nr"}}])

    assert (missing.key, misspelled.key, misspelled.field) == (
        "sources[0].path",
        "sources[0].columns.id",
        "nr",
    )


def test_a_mistake_in_a_recipe_gives_its_line_and_can_name_its_key_in_another_way(tmp_path):
    path = write_recipe(tmp_path, pack={"length": 1})

    with pytest.raises(RecipeError) as caught:
        packline.Recipe.load(path)

    [problem] = caught.value.problems
    assert '"length"' in path.read_text().splitlines()[problem.line - 1]
    assert caught.value.lines(lambda setting: setting.key.upper())[0].endswith(
        "PACK.LENGTH: expected at least 2, found 1."
    )


def test_the_data_survives_the_way_from_a_worker_and_from_an_executor(tmp_path):
    with pytest.raises(PacklineError) as caught:
        run(tmp_path, [{"q": "Why", "a": "So"}])
    error = caught.value

    with pytest.raises(RuntimeError) as on_spark, sent_to_driver():
        raise error

    for copy in (pickle.loads(pickle.dumps(error)), _decode_packline_error(f"Traceback\n{on_spark.value}\n")):
        assert (type(copy), copy.args, copy.problems) == (type(error), error.args, error.problems)
