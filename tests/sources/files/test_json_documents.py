"""Records inside one JSON document."""

import json
import random
import re
from unittest.mock import patch

import pytest

from packline import PacklineError
from packline.sources.files import decoding
from tests.sources.files.reading import records_in, save
from tests.sources.schemas.saved_forms import FORMS
from tests.support import chat, run

QA = [{"question": f'Q{n} "[{{,\\', "answer": "é"} for n in range(3)]
KEYED = {f"q{n}": each for n, each in enumerate(QA)}
WITH_IDS = [{"id": key} | each for key, each in KEYED.items()]


def read(tmp_path, document, indent=None, **options):
    return records_in(save(tmp_path / "f.json", json.dumps(document, indent=indent)), **options)


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    ("document", "options", "records"),
    [
        ({"data": QA}, {}, QA),
        ({"result": {"items": QA}}, {}, QA),
        ({"conversations": [chat("Q", "A")]}, {}, [chat("Q", "A")]),
        (KEYED, {}, WITH_IDS),
        ({"data": KEYED}, {}, WITH_IDS),
        ({"spider": QA[0], "ant": QA[1]}, {}, [{"id": "spider"} | QA[0], {"id": "ant"} | QA[1]]),
        ({"c1": chat("Q", "A")["messages"]}, {}, [chat("Q", "A", id="c1")]),
        (
            {"id": 1, "data": QA, "system": "S", "split": "test"},
            {},
            [{"system": "S", "split": "test"} | each for each in QA],
        ),
        ({"description": "word " * 30, "data": QA}, {}, [{"description": "..."} | each for each in QA]),
        ({"authors": [{"name": "A"}], "data": QA}, {}, [{"authors": [{"name": "A"}]} | each for each in QA]),
        ({"train": QA, "test": QA[:1]}, {"records": "test"}, QA[:1]),
        ({"a.b": {"c": QA}, "a": {"b": 1}}, {"records": "a.b.c"}, [{"a": {"b": 1}} | each for each in QA]),
        ({"x": {"p": 1}, "y": {"q": 2}}, {"records": "."}, [{"id": "x", "p": 1}, {"id": "y", "q": 2}]),
        ({"data": QA}, {"has_transform": True}, [{"data": QA}]),
        ({"data": QA}, {"has_transform": True, "records": "data"}, QA),
    ],
)
def test_records_are_found_with_what_stands_beside_them(tmp_path, document, options, records, indent):
    assert read(tmp_path, document, indent, **options) == records


@pytest.mark.parametrize(
    "record",
    [
        *FORMS.values(),
        QA[0] | {"sources": QA},
        {"dialog": QA},
        {"chat": {"turn_1": QA[0], "turn_2": QA[1]}},
        {"chosen": chat("Q", "A"), "rejected": chat("Q", "B")},
    ],
)
def test_a_document_that_is_itself_a_record_stays_one(tmp_path, record):
    assert read(tmp_path, record, 1) == read(tmp_path, record) == [record]


def test_a_document_with_a_record_on_each_line_is_read(tmp_path):
    text = '{"data": [\n' + ",\n".join(map(json.dumps, QA)) + "\n]}\n"

    assert records_in(save(tmp_path / "f.json", text)) == QA


def test_blocks_may_end_anywhere(tmp_path):
    rng = random.Random(0)
    many = {f'{n}"\\': QA[n % 3] for n in range(150)}
    for size in [1, 2, 3, *rng.sample(range(4, 200), 5)]:
        with patch.object(decoding, "BLOCK_BYTES", size):
            assert read(tmp_path, {"v": [], "data": QA}, 1) == [{"v": []} | each for each in QA]
            if size > 20:
                assert read(tmp_path, many) == [{"id": key} | each for key, each in many.items()]


def test_with_several_candidates_each_line_that_is_offered_reads_one(tmp_path):
    save(tmp_path / "f.json", json.dumps({"train": QA, "more data": QA[:1]}))

    with pytest.raises(PacklineError, match=r"f\.json: .*several") as caught:
        run(tmp_path, sources=[{"path": "f.json"}])

    names = [each.strip('"') for each in re.findall("`records: (.*?)`", str(caught.value))]
    assert [
        run(tmp_path, sources=[{"path": "f.json", "records": each}]).records["read"] for each in names
    ] == [3, 1]


@pytest.mark.parametrize(
    ("text", "records", "said"),
    [
        (json.dumps({"data": QA}), "dta", "no list or object at 'dta'.*`records: data`"),
        (json.dumps(QA), "data", "for a workbook or for one JSON object"),
        (json.dumps({"data": QA}) * 2, "data", "several objects"),
        (json.dumps({"data": QA}, indent=1)[:-9], None, "cut short"),
        (json.dumps({"data": QA})[:-1], None, "cut short"),
        (json.dumps({f"q{n}": QA[0] for n in range(200)})[:-1], None, "cut short"),
        (json.dumps({"data": QA}, indent=1).replace('"Q1', "Q1"), None, "line \\d"),
    ],
    ids=range(7),
)
def test_a_document_that_cannot_be_read_fails_by_name(tmp_path, text, records, said):
    with pytest.raises(PacklineError, match=rf"f\.json.*{said}"):
        records_in(save(tmp_path / "f.json", text), records=records)
