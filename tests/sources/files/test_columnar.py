"""Parquet and Arrow files decode only the columns that are used, and give what JSON Lines gives."""

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from packline.sources.rules import Rules
from tests.sources.files.reading import part_of
from tests.support import built, parquet_rows, read_lines, run

WRITERS = {"f.parquet": pq.write_table, "f.arrow": pyarrow.feather.write_feather}
RECORDS = [
    {"Q": f"Why {n}", "A": "So", "meta": {"n": n}, "ID": n, "system": None, "embedding": b"\xff"}
    for n in range(9)
]
COLUMNS = {"prompt": "q", "completion": "a"}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("rules", "unused"),
    [
        (Rules(columns=COLUMNS), {"embedding"}),
        (Rules(columns=COLUMNS, ignore=["Meta"]), {"meta", "embedding"}),
        (Rules(columns=COLUMNS, where={"meta.n": [1]}, ignore="all"), {"embedding"}),
        (Rules(columns=COLUMNS, split_by="embedding", ignore="all"), {"meta"}),
        (Rules(), set()),  # the error's hint needs all the values
        (Rules(columns=COLUMNS | {"prompt": "typo"}), set()),
    ],
)
def test_only_the_columns_that_are_used_or_checked_are_decoded(tmp_path, name, rules, unused):
    WRITERS[name](pa.Table.from_pylist(RECORDS), tmp_path / name)

    [chunk] = part_of(tmp_path / name).chunks(1 << 20, rules.columns_used)

    assert RECORDS[0].keys() - chunk.rows.schema.names == unused
    assert list(chunk.first_record()) == list(RECORDS[0])


def test_a_file_that_is_saved_again_with_other_unused_values_rebuilds_nothing(tmp_path):
    source, table = {"path": "f.parquet", "columns": COLUMNS}, pa.Table.from_pylist(RECORDS)
    pq.write_table(table, tmp_path / "f.parquet")
    first = run(tmp_path, sources=[source])
    pq.write_table(table.set_column(5, "embedding", [[b"x"] * 9]), tmp_path / "f.parquet", compression="zstd")
    same = run(tmp_path, sources=[source])
    pq.write_table(table.set_column(1, "A", [["Sp"] * 9]), tmp_path / "f.parquet")

    assert (built(same), same.fingerprint) == ({}, first.fingerprint)
    assert parquet_rows(run(tmp_path, sources=[source])) != parquet_rows(first)


def test_a_row_that_one_source_holds_out_is_not_trained_through_other_columns_of_a_copy(tmp_path):
    table = pa.Table.from_pylist(
        [{"en": f"Why {n}", "de": f"Warum {n}", "a": "So", "n": n} for n in range(4)]
    )
    for name in ("f.parquet", "copy.parquet"):
        pq.write_table(table, tmp_path / name)
    held_out = {
        "path": "f.parquet",
        "columns": {"prompt": "en", "completion": "a"},
        "where": {"n": 2},
        "split": "test",
    }

    result = run(
        tmp_path, sources=[held_out, {"path": "copy.parquet", "columns": {"prompt": "de", "completion": "a"}}]
    )

    assert [each["line"] for each in read_lines(result.rejects) if each["reason"] == "held_out"] == [3]
