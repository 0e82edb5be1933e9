import gzip
import json
import random
from itertools import pairwise

import pytest

from packline import PacklineError, RecipeError
from packline.errors import Rejected
from packline.sources import lines
from packline.sources.jsonl import MAX_DEPTH, parse_line
from packline.sources.lines import MAX_LINE_BYTES, read_blocks, require_json_lines
from packline.sources.listing import list_files
from packline.sources.messages import MAX_MESSAGES
from packline.sources.schemas import read_record
from tests.support import chat

GOOD = json.dumps(chat("Q", "A"))


def with_field(text):
    return GOOD[:-1] + f', "unused": {text}}}'


def reply(**fields):
    return json.dumps({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", **fields}]})


def read(line):
    [example] = read_record(parse_line(line if isinstance(line, bytes) else line.encode()))
    return example.messages[:2]


def test_cutting_a_file_at_any_offsets_gives_the_same_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 7)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 20)
    rng = random.Random(0)
    for _ in range(400):
        data = b"".join(rng.choices([b"a", b"bcd", b"\n", b"\r\n", b"x" * 19], k=rng.randint(1, 30)))
        (tmp_path / "f").write_bytes(data)
        cuts = sorted({0, len(data), *(rng.randrange(len(data)) for _ in range(rng.randint(0, 9)))})

        found = b"".join(block for cut in pairwise(cuts) for block in read_blocks(tmp_path / "f", *cut))

        expected = data.removesuffix(b"\n").split(b"\n")
        assert [line[:21] for line in found.split(b"\n")[:-1]] == [line[:21] for line in expected]


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff" + GOOD,
        f" {GOOD}\r",
        GOOD.replace("messages", "conversations"),
        GOOD.replace("user", "User"),
        with_field("NaN"),
        with_field("1e999"),
        with_field("9" * 5000),
        with_field('"\\ud800"'),
        with_field("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)),
        reply(content="A", tool_calls=None, weight=1, name="bot"),
        json.dumps(chat("Q", "A", tools=[], label=True, system="")),
    ],
    ids=lambda line: ascii(line[-25:]),
)
def test_spelling_and_unused_fields_change_nothing(line):
    assert read(line) == (["user", "assistant"], ["Q", "A"])


@pytest.mark.parametrize(
    ("line", "reason", "named"),
    [
        (GOOD[:-5], "broken_json", "column"),
        (GOOD + GOOD, "broken_json", "column"),
        (GOOD.encode().replace(b"Q", b"\xe9"), "bad_encoding", "UTF-8"),
        (reply(content="a\ud800b"), "bad_encoding", "surrogate"),
        ("[1]", "not_a_chat", "object"),
        ('{"body": "x"}', "not_a_chat", "'body'"),
        ('{"conversations": [{"who": "human"}]}', "not_a_chat", "'who'"),
        (GOOD.replace("user", "robot"), "unknown_role", "robot"),
        (GOOD.replace('"user"', "[]"), "unknown_role", "[]"),
        (json.dumps(chat("Q")), "no_reply", "assistant"),
        (reply(content=None), "bad_content", "null"),
        (reply(content=7), "bad_content", "7"),
        (json.dumps(chat("Q", "A", label=False)), "unsupported", "label"),
        (with_field("[" * MAX_DEPTH + "]" * MAX_DEPTH), "too_deep", "200"),
        (with_field("[" * 100_000 + "]" * 100_000), "too_deep", "200"),
        (json.dumps(chat(*"x" * (MAX_MESSAGES + 1))), "too_large", "4,096"),
        (b"x" * (MAX_LINE_BYTES + 1), "too_large", "16 MiB"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_a_record_that_cannot_be_used_is_rejected_by_name(line, reason, named):
    with pytest.raises(Rejected) as caught:
        read(line)

    assert caught.value.reason == reason
    assert named in caught.value.message


def test_a_damaged_line_is_read_as_python_reads_it_or_else_rejected():
    rng = random.Random(1)
    whole = json.dumps(chat("Q é", "A", id=1), ensure_ascii=False).encode()
    for _ in range(3000):
        line = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            line[rng.randrange(len(line))] = rng.choice(b'{}[]",:\\0a \xff\x00')
        try:
            expected = json.loads(line.decode())
        except ValueError:
            with pytest.raises(Rejected):
                parse_line(bytes(line))
        else:
            assert parse_line(bytes(line)) == expected


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (gzip.compress(GOOD.encode()), "gzip"),
        (GOOD.encode("utf-16"), "UTF-16"),
        (f"[\n {GOOD}\n]".encode(), "JSON array"),
        (f"[{GOOD}, {GOOD}]\n".encode(), "JSON array"),
        (json.dumps(chat("Q", "A"), indent=2).encode(), "indented"),
        (f"{GOOD}\r{GOOD}\r".encode(), "carriage returns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_refused_as_a_whole(tmp_path, data, kind):
    (tmp_path / "f.jsonl").write_bytes(data)

    with pytest.raises(PacklineError, match=rf"f\.jsonl, line 1: .*{kind}"):
        require_json_lines(tmp_path / "f.jsonl")


def test_a_first_line_that_is_a_list_is_only_one_bad_record(tmp_path):
    (tmp_path / "f.jsonl").write_text(f'[{{"from": "x"}}]\n{GOOD}\n')

    assert require_json_lines(tmp_path / "f.jsonl") is None


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("data", ["_c.jsonl", "a/z.jsonl", "b[1].jsonl"]),
        ("data/b[1].jsonl", ["b[1].jsonl"]),
        ("data/*.json*", ["_c.jsonl", "b[1].jsonl", "d.json"]),
        ("data/**/z.jsonl", ["a/z.jsonl"]),
        ("d*/a", ["data/a/z.jsonl"]),
    ],
)
def test_files_are_listed_by_name_without_hidden_ones_or_our_own(tmp_path, pattern, expected):
    folder = tmp_path / "odd [name]"
    for name in [
        "b[1].jsonl",
        "_c.jsonl",
        "a/z.jsonl",
        "d.json",
        ".hidden/e.jsonl",
        "._f.jsonl",
        "out/r.jsonl",
    ]:
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "data" / name).touch()
    (folder / "data" / "a" / "loop").symlink_to(folder / "data" / "a")

    found = list_files(pattern, folder, skip="/out/")

    assert [name for _, name in found] == expected
    assert all(path.is_file() for path, _ in found)


@pytest.mark.parametrize("pattern", ["missing.jsonl", "*.jsonl", "."])
def test_a_source_with_no_files_is_refused(tmp_path, pattern):
    with pytest.raises(RecipeError, match=str(tmp_path)):
        list_files(pattern, tmp_path)
