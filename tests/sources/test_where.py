"""The conditions of a source's `where`: `not`, and comparisons of numbers."""

import msgspec
import pytest

from packline import Recipe, RecipeError
from packline.sources.where import Where
from tests.support import chat, read_all, read_lines, run, write_lines, write_recipe

MISSING = object()


@pytest.mark.parametrize(
    ("condition", "kept", "filtered", "rejected"),
    [
        (
            {"not": ["acme", 7]},
            ["other", "acme2", 8, None, MISSING, ["a", "b"], []],
            ["acme", " acme ", 7, 7.0, "7", "007", "7.0", ["b", "acme"], {"name": "acme"}],
            [],
        ),
        ({"not": ["42", "007", "1e999"]}, [7, "7", "2e999", 42.5], [42, "42.0", "007"], []),
        ({"not": [None]}, ["a", 0, False], [None, MISSING, "", float("nan")], []),
        (
            {"at_least": 1},
            [1, 1.0, 2**70, "1", " 1.5 ", "1e3", True, "TRUE"],
            [0.99, -1, "0", False, None, MISSING, "", float("nan"), "NaN"],
            ["high", "1,5", [1], {"a": 1}],
        ),
        ({"above": 0, "below": 1}, [0.5], [0, 1], []),
        ({"at_most": 2**53, "not": [3]}, [2**53, str(2**53)], [2**53 + 1, str(2**53 + 1), 3], []),
    ],
)
@pytest.mark.parametrize("is_plain", [True, False])
def test_a_condition_keeps_filters_or_rejects_each_value(condition, kept, filtered, rejected, is_plain):
    body = chat("Q", "A") if is_plain else chat("Q", [{"type": "text", "text": "A"}])
    records = [body | ({} if each is MISSING else {"x": each}) for each in kept + filtered + rejected]

    examples, rejects, _ = read_all(records, where=msgspec.convert({"x": condition}, Where))

    assert examples["line"].to_pylist() == list(range(1, len(kept) + 1))
    assert [each.error.reason for each in rejects] == ["where"] * len(filtered) + ["not_a_number"] * len(
        rejected
    )


def test_conditions_work_in_a_table_and_inside_json_text_and_quote_no_excluded_record(tmp_path):
    rows = [
        'Q,A,1,"{""customer"": ""b""}"',
        'Q,B,0.0,"{""customer"": ""b""}"',
        'Q,C,x,"{""customer"": ""acme""}"',
    ]
    write_lines(tmp_path / "data" / "traces.csv", ["prompt,completion,reward,meta", *rows])
    where = {"reward": {"at_least": 1}, "meta.customer": {"not": "acme"}}

    result = run(tmp_path, sources=[{"path": "data", "where": where}])

    assert result.records["kept"] == 1
    assert [each["message"] for each in read_lines(result.rejects)] == [
        "'reward' is \"0.0\".",
        "'meta.customer' has a value that is listed under `not`.",
    ]


def test_a_value_is_excluded_inside_a_list_and_one_that_excludes_nothing_is_named(tmp_path, caplog):
    records = [chat("Q", "A", meta=each) for each in ({"customer": "b"}, [{"customer": "acme"}, {}])]
    sources = [{"path": "data", "where": {"meta.customer": {"not": ["acme", "B"]}}}]

    assert run(tmp_path, records, sources=sources).records["filtered"] == {"where": 1}
    assert "no record's 'meta.customer' is 'B', so that excludes nothing" in caplog.text


def test_a_misspelled_column_stops_the_run_instead_of_excluding_nothing(tmp_path):
    sources = [{"path": "data", "where": {"custmer": {"not": "acme"}}}]

    with pytest.raises(RecipeError, match=r"sources\[0\]\.where: no record has 'custmer'"):
        run(tmp_path, [chat("Q", "A", customer="acme")], sources=sources)


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ({"at_lest": 1}, "at_least"),
        ({"customer": "a"}, "write x.customer"),
        ({"above": "1"}, "expected a number for x.above"),
        ({"not": {"above": 1}}, "for x.not"),
        ({}, "expected a condition"),
    ],
)
def test_a_wrong_condition_is_refused(tmp_path, condition, said):
    with pytest.raises(RecipeError, match=said):
        Recipe.load(write_recipe(tmp_path, sources=[{"path": "data", "where": {"x": condition}}]))
