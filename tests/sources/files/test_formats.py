import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import random
import tracemalloc
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline import PacklineError
from packline.sources.files import base, decoding
from packline.sources.files.json_files import jsonl
from packline.sources.limits import MAX_RECORD_BYTES, not_utf8
from tests.sources.files.reading import by_line, numbered, part_of, records_in, save
from tests.support import chat

# Readers that guess types, or that split on every line end of Unicode's, change these.
TEXTS = ["007", "NA", "null", "2021-03-04", "1.50", ' "a", b;\tc\n茶 ', "e\u0301\xa0\u2028\x85 \\ ]},", "[1]"]
RECORDS = [{"prompt": f"Question {n}", "completion": text} for n, text in enumerate(TEXTS)]


def as_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_table(records, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), records[0], lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_arrow(records, new_writer, rows=3):
    table, sink = pa.Table.from_pylist(records) if type(records) is list else records, io.BytesIO()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


TEXT_FORMS = {
    "jsonl": as_jsonl,
    "array": json.dumps,
    "indented array": lambda records: json.dumps(records, indent=2, ensure_ascii=False),
    "indented objects": lambda records: "\n".join(json.dumps(record, indent=1) for record in records),
    "csv": as_table,
    "tsv": lambda records: as_table(records, delimiter="\t"),
}
FORMS = {name: lambda records, form=form: form(records).encode() for name, form in TEXT_FORMS.items()} | {
    "parquet": lambda records: as_arrow(records, pq.ParquetWriter),
    "arrow file": lambda records: as_arrow(records, pa.ipc.new_file),
    "arrow stream": lambda records: as_arrow(records, pa.ipc.new_stream),
}
COMPRESSIONS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_content_decides_the_format_and_the_compression_and_text_stays_as_it_is(tmp_path, form):
    for name in ("f", "f.json", "f.jsonl.gz", "f.CSV", "f.txt", "f.parquet"):
        for compress in (bytes, *COMPRESSIONS.values()):
            assert records_in(save(tmp_path / name, compress(FORMS[form](RECORDS)))) == RECORDS


@pytest.mark.parametrize("form", TEXT_FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_and_utf_16_change_nothing(tmp_path, form, encoding):
    assert (
        records_in(save(tmp_path / "f", ("\ufeff" + TEXT_FORMS[form](RECORDS)).encode(encoding))) == RECORDS
    )


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"), [("f.jsonl", '{"text": "Да или нет"}'), ("f.txt", "Да или нет, а?")]
)
def test_utf_16_without_a_mark_is_refused_with_the_line_that_reads_it(tmp_path, encoding, name, text):
    path = save(tmp_path / name, text.encode(encoding))

    with pytest.raises(PacklineError, match=f"line 1: .* add `encoding: {encoding}` to the source"):
        records_in(path)

    assert records_in(path, encoding=encoding)[0]["text"] in text


@pytest.mark.parametrize("form", TEXT_FORMS)
@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n", "\n \n"], ids=ascii)
def test_line_ends_and_blank_lines_change_nothing(tmp_path, form, end):
    text = TEXT_FORMS[form](RECORDS[:5])

    assert records_in(save(tmp_path / "f", end + text.replace("\n", end))) == RECORDS[:5]
    assert records_in(save(tmp_path / "f", text.rstrip().replace("\n", end))) == RECORDS[:5]


@pytest.mark.parametrize("form", ["jsonl", "indented array", "csv"])
def test_another_encoding_is_a_setting_which_the_reject_names(tmp_path, form):
    records = [{"prompt": "Tea?", "completion": "Yes"}, {"prompt": "Café?", "completion": "3 €"}]
    path = save(tmp_path / "f", TEXT_FORMS[form](records).encode("cp1252"))

    assert records_in(path) == [records[0], "bad_encoding"]
    assert "`encoding: cp1252`" in not_utf8("").message
    assert records_in(path, encoding="cp1252") == records


def test_a_wrong_encoding_fails_with_the_line(tmp_path):
    with pytest.raises(PacklineError, match=r"f\.txt, line 2: the text is not ascii.*`encoding`"):
        records_in(save(tmp_path / "f.txt", "a\né\n"), encoding="ascii")


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        (None, {1: " One\nline two\n\n \nThree\n"}),
        ("paragraphs", {1: " One\nline two", 5: "Three"}),
        ("lines", {1: " One", 2: "line two", 5: "Three"}),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=ascii)
def test_plain_text_goes_by_file_paragraph_or_line(tmp_path, format, expected, end):
    path = save(tmp_path / "f.txt", "\ufeff One\nline two\n\n \nThree\n".replace("\n", end))

    assert by_line(path, format=format) == {line: {"text": text} for line, text in expected.items()}


@pytest.mark.parametrize(
    "text",
    [
        "Well, yes.\nNo, never.\n",
        "Usage\n\n| Input | Output |\n|---|---|\n| a | b |\n",
        "ORC\nA tale",
        "x" * 256 + "mustard and m",
        "[1] A note\n[2] Another\n",
        "{a} and {b}\n",
        "\tdef f():\n\t\tpass\n",
    ],
)
def test_prose_is_not_taken_for_a_table_or_for_json(tmp_path, text):
    assert records_in(save(tmp_path / "f.txt", text)) == [{"text": text}]


def test_a_bad_first_line_is_only_one_bad_record(tmp_path):
    for first, reason in {
        '[{"from": "x"}]': "not_a_chat",
        '{"a": ': "broken_json",
        "```": "broken_json",
    }.items():
        assert records_in(save(tmp_path / "f.jsonl", f"{first}\n{as_jsonl(RECORDS)}")) == [reason, *RECORDS]


def test_lines_that_are_bare_lists_of_messages_are_chats_and_other_lists_are_arrays(tmp_path):
    record = chat("Q", "A")

    assert records_in(save(tmp_path / "f", as_jsonl([record["messages"]] * 2))) == [record] * 2
    assert records_in(save(tmp_path / "f", as_jsonl([RECORDS] * 2))) == RECORDS * 2


def test_any_changed_byte_of_an_arrow_stream_fails_by_name_or_loses_no_row(tmp_path):
    data = FORMS["arrow stream"](RECORDS[:4])

    for place in range(8, len(data)):
        try:
            assert (
                len(records_in(save(tmp_path / "f.arrow", data[:place] + b"\x7f" + data[place + 1 :]))) == 4
            )
        except PacklineError as error:
            assert "f.arrow" in str(error)


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("f.csv", b"PK\x03\x04....", "zip archive"),
        ("f.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("f.json", b'```json\n[{"text": "a"}]\n```\n', "line 1: the file is not json.*```json"),
        ("f.json", b'// made today\n[{"text": "a"}]\n', "line 1: the file is not json.*// made"),
        ("f.json", b'[\n{"text": "a"},\n{"text": b},\n{"text": "c"}]', "line 3: record 2 is not valid JSON"),
        ("f.json", b'[{"text": "a"}]\nDone.', "line 2: 'Done.' stands outside"),
        ("f.jsonl", b'{"text": "a"}\n' + bytes(4096) + b'"}\n', "line 2: the line has a run of NUL"),
        ("f.parquet", b"", "only 0 bytes"),
        ("f.bin", b"\0\1\2" * 9, "not text"),
    ],
)
def test_a_file_that_cannot_be_read_fails_by_name(tmp_path, name, data, said):
    with pytest.raises(PacklineError, match=f"(?s){name}.*{said}"):
        records_in(save(tmp_path / name, data))


@pytest.mark.parametrize("form", ["array", "parquet", "arrow file", "arrow stream", *COMPRESSIONS])
def test_a_file_cut_short_anywhere_fails_by_name(tmp_path, form):
    data = FORMS[form](RECORDS) if form in FORMS else COMPRESSIONS[form](FORMS["jsonl"](RECORDS))
    name = {"array": "f.json", "parquet": "f.parquet"}.get(form, "f.arrow" if form in FORMS else "f.jsonl.gz")

    for size in [*range(1, len(data), 1 + len(data) // 150), len(data) - 8, len(data) - 1]:
        with pytest.raises(PacklineError, match=name):
            records_in(save(tmp_path / name, data[:size]))


def test_json_lines_that_end_inside_a_record_fail_with_the_line(tmp_path):
    data = FORMS["jsonl"](RECORDS[:7])
    last = data.rindex(b"\n", 0, -1) + 1

    for size in range(last + 1, len(data) - 1):
        for part in part_of(save(tmp_path / "f.jsonl", data[:size])).cut(size, last - 3)[1:2]:
            with pytest.raises(PacklineError, match=r"f\.jsonl, line 7: the last record breaks off"):
                numbered(part)


@pytest.mark.parametrize("compress", COMPRESSIONS.values(), ids=COMPRESSIONS)
def test_joined_compressed_files_are_read_whole_or_fail_if_a_later_one_is_damaged(tmp_path, compress):
    one = compress(FORMS["jsonl"](RECORDS))

    assert records_in(save(tmp_path / "f", one + one)) == RECORDS * 2
    with pytest.raises(PacklineError, match="cut short or damaged"):
        records_in(save(tmp_path / "f", one + b"?" + one[1:]))


@pytest.mark.parametrize("form", ["jsonl", "array", "csv", "tsv", "parquet"])
@pytest.mark.slow
def test_a_huge_record_is_rejected_alone_and_is_never_held_whole(tmp_path, form):
    huge = {"prompt": "Q", "completion": 'a\\"\n' + "a" * (5 * MAX_RECORD_BYTES)}
    marked = FORMS[form](
        [RECORDS[0], huge if form == "parquet" else huge | {"completion": 'a\\"\n@'}, RECORDS[1]]
    )
    path = save(
        tmp_path / "f", marked if form == "parquet" else marked.replace(b"@", huge["completion"][4:].encode())
    )
    del huge, marked

    tracemalloc.start()
    found, peak = records_in(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert found == [RECORDS[0], "too_large", RECORDS[1]]
    assert peak < 4.5 * MAX_RECORD_BYTES


def test_a_record_nested_too_deeply_in_an_array_is_rejected_alone(tmp_path):
    path = save(tmp_path / "f", '[{"a": 1}, {"a": ' + "[" * 200_000 + "]" * 200_000 + '}, {"a": 3}]')

    assert records_in(path) == [{"a": 1}, "too_deep", {"a": 3}]


def test_cutting_json_lines_at_any_offsets_gives_the_same_records_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "BLOCK_BYTES", 7)
    for module in (jsonl, base):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 40)
    monkeypatch.setattr("packline.sources.json_parsing.MAX_RECORD_BYTES", 40)
    meanings = {
        '{"a": 1}': {"a": 1},
        '{"a": "茶\u2028"}\r': {"a": "茶\u2028"},
        '\ufeff{"b": 2}': {"b": 2},
        '{"a": "' + "x" * 30 + '"}': {"a": "x" * 30},
        '{"a": "' + "x" * 33 + '"}': "too_large",
        '{"a": "' + "x" * 150 + '"}': "too_large",
        "oops": "broken_json",
        "": None,
        " \r": None,
    }
    rng = random.Random(0)
    for _ in range(400):
        lines = ['{"a": 1}', *rng.choices(list(meanings), k=rng.randint(0, 12))]
        data = ("\n".join(lines) + rng.choice(["", "\n"])).encode()
        whole = part_of(save(tmp_path / "f.jsonl", data))
        cuts = sorted({0, len(data), *(rng.randrange(len(data)) for _ in range(rng.randint(0, 30)))})

        parts = [replace(whole, start=start, end=end) for start, end in pairwise(cuts)]

        expected = {number: meanings[line] for number, line in enumerate(lines, 1) if meanings[line]}
        assert numbered(*parts) == expected
        assert numbered(whole) == expected


def test_parquet_is_cut_among_tasks_even_with_one_row_group(tmp_path):
    rng = random.Random(0)
    for _ in range(40):
        records = [{"text": str(rng.random())} for _ in range(rng.randint(200, 700))]
        path = save(tmp_path / "f", as_arrow(records, pq.ParquetWriter, rows=rng.choice([7, 90, 1000])))

        parts = part_of(path).cut(path.stat().st_size, rng.randint(100, 1500))

        assert len(parts) > 1
        assert numbered(*parts) == dict(enumerate(records, 1))


def test_an_array_read_in_blocks_of_any_size_equals_pythons_reading(tmp_path, monkeypatch):
    rng = random.Random(0)

    def value(depth):
        if depth and rng.random() < 0.5:
            return rng.choice([list, dict])((value(0), value(depth - 1)) for _ in range(rng.randint(0, 3)))
        return "".join(
            rng.choices(['"', "\\", "\\\\", "[", "]", "{", "}", ",", "茶", "\n"], k=rng.randint(0, 5))
        )

    for _ in range(200):
        monkeypatch.setattr(decoding, "BLOCK_BYTES", rng.randint(3, 40))
        records = [{"a": value(3)} for _ in range(rng.randint(0, 5))]
        text = json.dumps(records, indent=rng.choice([None, 0, 2]), ensure_ascii=rng.random() < 0.5)

        assert by_line(save(tmp_path / "f.json", text)) == dict(enumerate(json.loads(text), 1))


def test_arrows_types_become_what_json_would_hold(tmp_path):
    message = pa.struct({"role": pa.string(), "name": pa.large_string()})
    table = pa.table(
        {
            "messages": pa.array([[{"role": "a"}, {"role": "b", "name": "n"}], None, []], pa.list_(message)),
            "map": pa.array([[("k", 1)], None, [("j", None)]], pa.map_(pa.string(), pa.int8())),
            "day": [datetime.date(2021, 3, 4), None, None],
            "price": [Decimal("1.5"), None, None],
            "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
            "raw": ["é".encode(), b"\x89PNG", None],
        }
    )

    for new_writer in (pq.ParquetWriter, pa.ipc.new_file):
        found = records_in(save(tmp_path / "f", as_arrow(table, new_writer, rows=2)))

        assert [list(record.values()) for record in found] == [
            [[{"role": "a"}, {"role": "b", "name": "n"}], {"k": 1}, "2021-03-04", 1.5, "x", "é"],
            [None, None, None, None, "y", "\udc80"],
            [[], {"j": None}, None, None, "x", None],
        ]


@pytest.mark.parametrize("unit", ['"A line."\n\n', "word ", "茶"])
def test_a_text_is_one_record_up_to_the_limit_on_its_own_bytes_and_is_then_split(tmp_path, unit):
    book = unit * (MAX_RECORD_BYTES // len(unit.encode()))

    [whole] = records_in(save(tmp_path / "a.txt", book))
    pieces = [each["text"] for each in records_in(save(tmp_path / "b.txt", book + unit))]

    assert whole["text"] == book
    assert "".join(pieces) == book + unit
    assert len(pieces) > 2
    assert {piece.strip()[: len(unit.strip())] for piece in pieces} == {unit.strip()}
