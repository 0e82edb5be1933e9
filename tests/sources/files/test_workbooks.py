import datetime
import re
import zipfile

import openpyxl
import pytest

from packline import PacklineError
from tests.sources.files.reading import by_line, records_in
from tests.support import chat, parquet_rows, run

TABLE = [["question", "answer"], ["Q\nR", "A"], ["007", "é"]]
RECORDS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


def workbook(path, change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(path)
    return path


def rewritten(path, pattern, replacement):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, data in parts.items():
            new.writestr(name, re.sub(pattern, replacement, data) if "sheet1" in name else data)
    return path


def test_a_sheet_gives_the_rows_of_the_same_records_as_json(tmp_path):
    (tmp_path / "data").mkdir()
    workbook(tmp_path / "data" / "f.xlsx", Sheet=TABLE)
    (tmp_path / "data" / "~$f.xlsx").write_text("Excel's lock")

    assert parquet_rows(run(tmp_path)) == parquet_rows(
        run(tmp_path / "plain", [chat(*row) for row in TABLE[1:]])
    )


def test_titles_blank_rows_and_a_wrong_range_change_nothing_and_a_line_is_a_row(tmp_path):
    rows = [["Our answers"], [], [None, *TABLE[0]], [None, *TABLE[1]], [], [None, *TABLE[2], None, " "]]
    path = rewritten(
        workbook(tmp_path / "f.xlsx", Sheet=rows), rb'<dimension ref="[^"]*"', b'<dimension ref="A1:A1"'
    )

    assert by_line(path) == {4: {"1": ""} | RECORDS[0], 6: {"1": ""} | RECORDS[1]}


def test_a_cell_is_read_as_excel_shows_it(tmp_path):
    values = [
        18,
        18.0,
        0.1 + 0.2,
        True,
        datetime.date(2021, 3, 4),
        datetime.time(9, 5),
        "a_x000D_\nb",
        0.25,
        7,
    ]

    def formats(book):
        book.active["A9"].number_format, book.active["A10"].number_format = "0%", "000"

    found = records_in(workbook(tmp_path / "f.xlsx", formats, Sheet=[["text"], *([each] for each in values)]))

    wanted = ["18", "18", "0.3", "TRUE", "2021-03-04", "09:05:00", "a\r\nb", "25%", "007"]
    assert [each["text"] for each in found] == wanted


def test_a_cell_that_is_merged_down_belongs_to_each_of_its_rows(tmp_path):
    rows = [["question", "answer", "context"], ["Q", "A", "C"], ["R", "B"], ["S", "D"]]

    found = records_in(
        workbook(tmp_path / "f.xlsx", lambda book: book.active.merge_cells("C2:C3"), Sheet=rows)
    )

    assert [each["context"] for each in found] == ["C", "C", ""]


def test_a_formula_gives_its_value_and_one_without_a_value_rejects_its_row(tmp_path):
    rows = [
        ["question", "answer", "score"],
        ["Q", "=1+1"],
        ["R", "=2+2"],
        ["S", "#N/A"],
        ["T", "A", "#DIV/0!"],
    ]
    path = rewritten(
        workbook(tmp_path / "f.xlsx", Sheet=rows), rb"(<f>1\+1</f>)<v\s*(/>|></v>)", rb"\1<v>2</v>"
    )

    assert [each if type(each) is str else each["answer"] for each in records_in(path)] == [
        "2",
        "bad_row",
        "bad_row",
        "A",
    ]


def test_one_sheet_of_records_is_found_and_several_need_a_name(tmp_path, caplog):
    with_notes = workbook(tmp_path / "a.xlsx", Notes=[["Read this first"]], Data=TABLE, Empty=[])
    two = workbook(tmp_path / "b.xlsx", Train=TABLE, Test=TABLE[:2])

    assert records_in(with_notes) == RECORDS
    assert "only the sheet 'Data' is read" in caplog.text
    assert records_in(two, records="test") == RECORDS[:1]
    for records in (None, "Tset"):
        with pytest.raises(PacklineError, match=r"b\.xlsx: .*`records: Train` or `records: Test`"):
            records_in(two, records=records)


def test_a_damaged_workbook_fails_by_name(tmp_path):
    cut_inside = rewritten(workbook(tmp_path / "a.xlsx", Sheet=TABLE), rb'(?s)<row r="3".*', b"")
    (tmp_path / "b.xlsx").write_bytes(cut_inside.read_bytes()[:-100])

    for path in (cut_inside, tmp_path / "b.xlsx"):
        with pytest.raises(PacklineError, match=rf"{path.name}.*damaged"):
            records_in(path)


def test_the_lower_row_of_a_header_of_two_names_the_columns(tmp_path):
    rows = [["Input", None, "Output"], ["Context", "Question", "Answer"], ["C", "Q", "A"]]

    assert records_in(workbook(tmp_path / "f.xlsx", Sheet=rows)) == [dict(zip(*rows[1:], strict=True))]
