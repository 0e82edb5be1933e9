"""CSV and TSV, as spreadsheets, scripts and people write them."""

import csv
import io
import logging
import random

import pytest

from packline import PacklineError
from tests.sources.files.reading import by_line, part_of, records_in, save

CLEAN = 'question,answer\nWhy?,"Because, that is why"\n"Say ""hi""","hi\nthere"\n'
RECORDS = [
    {"question": "Why?", "answer": "Because, that is why"},
    {"question": 'Say "hi"', "answer": "hi\nthere"},
]
BODY = CLEAN.partition("\n")[2]


@pytest.mark.parametrize(
    "text",
    [
        "Our questions\n\n" + CLEAN,
        "Messages\n" + CLEAN,
        "Our questions,\n,\n" + CLEAN,
        "Exported,2026-01-31\nBy,the team\n\n" + CLEAN,
        "Asked,Told\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace("question,answer", " question , answer ").replace('?,"', '?, "').replace('","', '", "'),
        CLEAN.replace("answer\n", "answer,\n").replace('"\n', '",\n'),
        CLEAN.replace('why"\n', 'why"\n,\n\n  \n'),
        CLEAN.replace('why"\n', 'why"\n\ufeffquestion,answer\n'),
        'question;answer\nWhy?;Because, that is why\n"Say ""hi""";"hi\nthere"\n',
        'question|answer\nWhy?|Because, that is why\n"Say ""hi"""|"hi\nthere"\n',
        'question\tanswer\nWhy?\tBecause, that is why\n"Say ""hi"""\t"hi\nthere"\n',
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_titles_blank_rows_and_other_separators_change_nothing(tmp_path, text):
    assert records_in(save(tmp_path / "f.csv", text)) == RECORDS


def test_a_record_has_the_line_on_which_it_starts(tmp_path):
    assert list(by_line(save(tmp_path / "f.csv", f"Title\n\n{CLEAN}\nLast,one\n"))) == [4, 5, 8]


def test_without_a_header_columns_go_by_number_and_the_first_row_is_a_record(tmp_path):
    expected = [{"1": each["question"], "2": each["answer"]} for each in RECORDS]

    for text in (BODY, "A title\n\n" + BODY):
        assert records_in(save(tmp_path / "f.csv", text), columns=(1, 2)) == expected
    assert records_in(save(tmp_path / "f.csv", CLEAN), header=False)[1:] == expected


def test_a_first_row_that_might_be_a_header_is_warned_of_until_the_recipe_says(tmp_path, caplog):
    path = save(tmp_path / "f.csv", "cat,chat\ndog,chien\n")

    with caplog.at_level(logging.WARNING):
        assert len(records_in(path, columns=(1, 2), header=True)) == 1
        assert not caplog.text
        assert len(records_in(path, columns=(1, 2))) == 2

    assert "line 1 is read as a record" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "q1\ta1\nq2\ta2\nq3\ta3\tx\nq4\ta4\tx\nq5\ta5\tx\n",
        "name\tnom\ndog\tchien\n",
        "cat\tchat\nquestion\tanswer\nhouse\tmaison\n",
        "Empty\t\nq\ta\n",
    ],
)
def test_without_a_header_no_record_is_taken_for_a_title_or_a_header(tmp_path, text):
    assert len(records_in(save(tmp_path / "f.tsv", text), columns=(1, 2))) == text.count("\n")


def test_a_header_below_a_title_is_found_when_the_recipe_says_there_is_one(tmp_path):
    [record] = records_in(save(tmp_path / "f.csv", "Export,\nQ,A\na,b\n"), columns=(1, 2), header=True)

    assert (record["1"], record["2"]) == ("a", "b")


@pytest.mark.parametrize("name", ["text", "body"])
def test_the_index_that_pandas_writes_is_a_column_with_no_name(tmp_path, name):
    found = records_in(save(tmp_path / "f.csv", f",{name}\n0,One\n1,Two\n"))

    assert found == [{"1": "0", name: "One"}, {"1": "1", name: "Two"}]


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [("f.csv", "a; b,c\nd; e,f\n", "a; b"), ("f.tsv", "a, b\tc\nd, e\tf\ng, h\ti\tj\n", "a, b")],
)
def test_where_two_separators_fit_the_name_decides(tmp_path, name, text, first):
    assert records_in(save(tmp_path / name, text), columns=(1, 2))[0] == {"1": first, "2": "c"}


def test_a_first_row_that_is_longer_than_the_head_is_read(tmp_path):
    long = "word, " * 100_000

    found = records_in(save(tmp_path / "f.csv", f'"{long}";a\nb;c\n'), columns=(1, 2))

    assert found == [{"1": long, "2": "a"}, {"1": "b", "2": "c"}]


def test_rows_that_stray_quotes_might_join_are_not_guessed_at(tmp_path):
    path = save(tmp_path / "f.tsv", 'q1\t"It was dark\nq2\tand so\nq3\tit ended."\n')

    with pytest.raises(PacklineError, match=r"line 1: these 3 lines.*`quotes`"):
        records_in(path, columns=(1, 2))
    assert [len(records_in(path, columns=(1, 2), quotes=quotes)) for quotes in (True, False)] == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("separator", ",\t")
def test_what_spark_writes_is_read_back(tmp_path, spark, separator):
    rng = random.Random(0)
    pieces = ["a", " ", ",", "\t", '"', "\n", "\\", "\\n"]
    rows = [("plain", ""), *(tuple("".join(rng.choices(pieces, k=5)) for _ in "ab") for _ in range(500))]
    rows = [("Say", 'He said "yes" ok'), *(row for row in rows if row[0].strip())]
    frame = spark.createDataFrame(rows, ["prompt", "completion"]).coalesce(1)
    exact = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
    frame.write.csv(str(tmp_path / "out"), header=True, sep=separator, **exact)

    assert [tuple(each.values()) for each in records_in(*tmp_path.glob("out/*.csv"))] == rows


def test_quotes_in_a_tsv_that_was_written_without_quoting_stay_text(tmp_path):
    rows = [["Who said it?", "He did"], ['"Go," he said. Why?', '5" nails'], ['"Stop', 'now"']]
    path = save(tmp_path / "f.tsv", "".join("\t".join(row) + "\n" for row in rows))

    assert [list(record.values()) for record in records_in(path, columns=(1, 2))] == rows


def test_a_row_with_too_many_or_too_few_cells_is_rejected_alone(tmp_path):
    found = by_line(save(tmp_path / "f.csv", CLEAN + "a,b,c\nd\n```\n" + BODY))

    assert list(found.values()) == [*RECORDS, "bad_row", "bad_row", "bad_row", *RECORDS]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN[:-3], "line 3: a quoted cell never closes"),
        (CLEAN + "Last", "line 5: the last row breaks off"),
        (CLEAN + 'a,"b" c\n' + BODY, "line 5: a quoted cell goes on"),
        ("text,text\na,b\n", "line 1: two columns are named 'text'"),
    ],
)
def test_a_table_whose_rows_cannot_be_told_apart_fails_with_the_line(tmp_path, text, said):
    with pytest.raises(PacklineError, match=rf"f\.csv, {said}"):
        records_in(save(tmp_path / "f.csv", text))


def test_whatever_pythons_csv_module_writes_is_read_back(tmp_path):
    rng = random.Random(0)
    pieces = ["a", "word", " ", ",", ";", "\t", "|", '"', "\n", "\r\n", "\\", "茶", "007"]
    for _ in range(600):
        names = rng.choice(
            [["text"], ["id", "text"], ["prompt", "completion"], ["a", "Answer", "b", "Question"]]
        )
        rows = [
            ["".join(rng.sample([*rng.choices(pieces, k=3), "x"], 4)) for _ in names]
            for _ in range(rng.randint(1, 6))
        ]
        separator, quoting = rng.choice(",;\t|"), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        separator = separator if len(names) > 1 else ","
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows([names, *rows])

        found = records_in(save(tmp_path / "f.csv", text.getvalue()))

        assert found == [dict(zip(names, row, strict=True)) for row in rows], text.getvalue()


@pytest.mark.parametrize("row", ["Why,So", '"Why, then",So'])
def test_a_file_whose_rows_do_not_depend_on_the_way_of_quoting_is_parsed_once(tmp_path, monkeypatch, row):
    part = part_of(save(tmp_path / "f.csv", "prompt,completion\n" + f"{row}\n" * 9))
    readers, reader = [], csv.reader
    monkeypatch.setattr(
        csv, "reader", lambda *given, **options: readers.append(1) or reader(*given, **options)
    )

    assert (len(list(part.records())), len(readers)) == (9, 1)
