import random
import tracemalloc

import numpy as np
import pytest

from packline import RecipeError, TableLayout, plan_tables, stack_tables
from tests.sharding.cases import TABLE_CASES, random_tables, table_layout_of, table_of

FIVE = TableLayout((5, 2), shards=3, offset=1, size=2, rotation=2)
TABLE = np.ones((5, 2))


@pytest.mark.parametrize("case", TABLE_CASES)
def test_the_table_and_the_places_of_its_rows_are_tensorflows(case):
    assert case | table_of(case) == case


def test_extract_undoes_stack_and_locate_points_at_the_row():
    for seed in range(100):
        rng, values = random.Random(seed), np.random.default_rng(seed)
        shapes = {f"t{n}": (rng.randint(0, 20), rng.randint(1, 4)) for n in range(rng.randint(1, 4))}
        tables = {name: 1 + values.random(shape, np.float32) for name, shape in shapes.items()}
        shards = rng.randint(1, 7)

        layouts = plan_tables(shapes, shards)
        stacked = stack_tables(tables, layouts)

        assert np.count_nonzero(stacked) == sum(table.size for table in tables.values())
        assert len(stacked) < sum(len(table) + shards for table in tables.values())
        for name, table in tables.items():
            np.testing.assert_array_equal(layouts[name].extract(stacked), table, strict=True)
            blocks, positions = layouts[name].locate(np.arange(len(table), dtype=np.uint8))
            found = stacked[blocks * (len(stacked) // shards) + positions, : table.shape[1]]
            assert found.tolist() == table.tolist()


def test_the_first_rows_of_planned_tables_fall_on_different_shards():
    layouts = plan_tables(dict.fromkeys("abcd", (8, 2)), 4)

    assert [layout.locate(0)[0] for layout in layouts.values()] == [0, 1, 2, 3]


def test_a_table_comes_out_of_a_mapped_file_without_the_rest(tmp_path):
    layout = plan_tables({"large": (2_000_000, 8), "small": (7, 3)}, 4)["small"]
    stacked = np.lib.format.open_memmap(tmp_path / "stacked.npy", "w+", np.float32, (2_000_008, 8))
    blocks, positions = layout.locate(range(7))
    stacked[blocks * 500_002 + positions, 0] = range(7)

    tracemalloc.start()
    table = layout.extract(np.load(tmp_path / "stacked.npy", mmap_mode="r"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert table[:, 0].tolist() == list(range(7))
    assert peak < 1_000_000


def test_a_layout_survives_json():
    for layout in [*map(table_layout_of, random_tables(20)), TableLayout(np.array([5, 2]), np.int8(3), 1, 2)]:
        assert TableLayout.from_json(layout.to_json()) == layout


def test_a_layout_saved_in_format_1_loads():
    saved = '{"format_version": 1, "shape": [5, 2], "shards": 3, "offset": 1, "size": 2, "rotation": 2}'

    assert TableLayout.from_json(saved) == FIVE


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: TableLayout((5, 2), 3, 0, 1, 0), "can't hold 5 rows. Give a size of 2"),
        (lambda: TableLayout((5,), 3, 0, 2, 0), r"Give \(rows, columns\)"),
        (lambda: TableLayout((5, 2), 0, 0, 2, 0), "shards is 0"),
        (lambda: TableLayout((5, 2), 3, -1, 2, 0), "offset is -1"),
        (lambda: FIVE.extract(np.ones((10, 2))), r"\(10, 2\). .* rows divide into 3 shards"),
        (lambda: FIVE.extract(np.ones((6, 2))), "blocks of 2 by 2, too small"),
        (lambda: FIVE.extract(np.ones((9, 1))), "blocks of 3 by 1, too small"),
        (lambda: FIVE.locate([0, 5]), "Row 5 is outside"),
        (lambda: FIVE.locate(-1), "Row -1 is outside"),
        (lambda: FIVE.locate([1.5]), "Give integers"),
        (lambda: plan_tables({"a": (5, 2)}, 0), "shards is 0"),
        (lambda: plan_tables({"a": 5}, 2), "The shape of 'a' is 5"),
        (lambda: stack_tables({"a": TABLE}, {"b": FIVE}), "one layout for each table"),
        (lambda: stack_tables({"a": TABLE.T}, {"a": FIVE}), r"'a' has the shape \(2, 5\)"),
        (lambda: stack_tables({"a": TABLE, "b": TABLE}, {"a": FIVE, "b": FIVE}), "'a' and 'b' overlap"),
        (
            lambda: stack_tables({"a": TABLE, "b": TABLE}, {"a": FIVE, "b": TableLayout((5, 2), 1, 9, 5)}),
            "different numbers of shards",
        ),
        (lambda: TableLayout.from_json("[1"), "not a table's layout"),
        (lambda: TableLayout.from_json('{"format_version": 1}'), "not a table's layout"),
        (lambda: TableLayout.from_json('{"format_version": 2}'), "newer packline"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, said):
    with pytest.raises(RecipeError, match=said):
        call()
