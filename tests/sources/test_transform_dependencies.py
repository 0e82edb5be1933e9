"""A run never reuses what a transform made from a file that has changed since."""

import json
import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import built, chat, need_spark, parquet_rows, run, write_recipe
from tests.support import packline as command

HEAD = "import functools, glob, os, pathlib, sqlite3, sys\nHERE = pathlib.Path(__file__).parent\n"
FIX = "\ndef fix(record):\n    return record | {'system': system()}\n"
SOURCES = [{"path": "data", "transform": "fix:fix"}]
CHATS = [chat(f"Q{number}", "A") for number in range(6)]
TEXT = "HERE / 'lists' / ('sys' + 'tem.txt')"  # spelled so that only watching can find it

# Each defines system(), which gives what `write_files` was last given.
READERS = {
    "on import": f"TEXT = ({TEXT}).read_text()\nsystem = lambda: TEXT",
    "for each record": f"system = lambda: open({TEXT}).read()",
    "once, when first needed": f"system = functools.cache(({TEXT}).read_text)",
    "from the working folder": "system = lambda: open('lists/sys' + 'tem.txt').read()",
    "with os.open": f"system = lambda: os.read(os.open({TEXT}, os.O_RDONLY), 99).decode()",
    "in a thread": "from concurrent.futures import ThreadPoolExecutor\n"
    f"system = lambda: ThreadPoolExecutor().submit(({TEXT}).read_text).result()",
    "by a glob": "system = lambda: pathlib.Path(glob.glob(f'{HERE}/li' + 'sts/*.name')[0]).stem",
    "from SQLite": "system = lambda: sqlite3.connect(f'file:{HERE}/lists/sys' + 'tem.db?mode=ro', uri=True)"
    ".execute('SELECT * FROM t').fetchone()[0]",
    "if it exists": "system = lambda: 'New' if (HERE / 'lists' / ('Ne' + 'w.name')).exists() else 'Old'",
    "by its size": "system = lambda: ['Old', 'New'][os.path.getsize('lists/far_' + 'off.py') % 2]",
    "by compiled code": "read = __import__('pyarrow.parquet').parquet.read_table\n"
    "system = lambda: read(str(HERE / 'lists' / 'system.parquet'))['text'][0].as_py()",
    "as a module elsewhere": "sys.path.insert(0, str(HERE / 'lists'))\nimport far_off\n"
    "del sys.path[0], sys.modules['far_off']\nsystem = lambda: far_off.TEXT.strip()",
    "from the environment": "system = lambda: os.environ['SYSTEM_PROMPT']",
}


def write_files(folder, text, monkeypatch):
    lists = folder / "lists"
    lists.mkdir(parents=True, exist_ok=True)
    for old in [*lists.glob("*.name"), *lists.glob("*.db")]:
        old.unlink()
    (lists / "system.txt").write_text(text)
    (lists / f"{text}.name").touch()
    (lists / "far_off.py").write_text(f"TEXT = '{text}{' ' * (text == 'New')}'")  # Python goes by the size
    pq.write_table(pa.table({"text": [text]}), lists / "system.parquet")
    with closing(sqlite3.connect(lists / "system.db")) as database:
        database.execute(f"CREATE TABLE t AS SELECT '{text}'")
    monkeypatch.setenv("SYSTEM_PROMPT", text)


def rerun(folder, **changes):
    return run(folder, sources=SOURCES, shards={"source_size": 200}, **changes)


def first_run(folder, reader, monkeypatch, **changes):
    write_files(folder, "Old", monkeypatch)
    (folder / "fix.py").write_text(HEAD + reader + FIX)
    write_recipe(folder, CHATS)
    monkeypatch.chdir(folder)
    return rerun(folder, **changes)


def tokens_in(rows):
    return sorted(token for row in rows for token in row["input_ids"])


def is_as_with(system, result, folder):
    expected = run(folder / system, [each | {"system": system} for each in CHATS])
    return tokens_in(parquet_rows(result)) == tokens_in(parquet_rows(expected))


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_change_in_what_a_transform_reads_is_noticed(tmp_path, monkeypatch, reader):
    first = first_run(tmp_path, reader, monkeypatch)
    assert built(rerun(tmp_path)) == {}

    write_files(tmp_path, "New", monkeypatch)
    second = rerun(tmp_path)

    assert second.stages["export"]["built"] == first.stages["export"]["built"] > 1
    assert "transform" in second.stages["export"]["why"] == second.stages["pack"]["why"]
    assert is_as_with("New", second, tmp_path) and not is_as_with("Old", second, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "spark"])
def test_workers_notice_it_too(tmp_path, monkeypatch, kind):
    if kind == "spark":
        need_spark()
    first_run(tmp_path, READERS["once, when first needed"], monkeypatch, engine={"kind": kind, "workers": 2})
    write_files(tmp_path, "New", monkeypatch)

    second = rerun(tmp_path, engine={"kind": kind, "workers": 2})

    assert second.stages["export"]["why"] == "system.txt, which the transform reads, changed"
    assert is_as_with("New", second, tmp_path)
    assert json.loads(command("run", "recipe.yaml", "--json").stdout)["stages"]["export"]["built"] == 0


def test_two_recipes_with_one_store_each_read_their_own_file(tmp_path, monkeypatch):
    first_run(tmp_path / "a", READERS["for each record"], monkeypatch, store="../store")
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("out"))
    write_files(tmp_path / "b", "New", monkeypatch)

    assert is_as_with("New", rerun(tmp_path / "b", store="../store"), tmp_path)
    assert is_as_with("Old", rerun(tmp_path / "a", store="../store"), tmp_path)


def test_a_touched_file_and_the_transforms_own_writing_rebuild_nothing(tmp_path, monkeypatch):
    reader = f"""import tempfile
def system():
    with open('calls.log', 'a') as log, tempfile.NamedTemporaryFile() as scratch:
        log.write('called' + open(scratch.name).read())
    return ({TEXT}).read_text()"""
    first_run(tmp_path, reader, monkeypatch)

    write_files(tmp_path, "Old", monkeypatch)

    assert built(rerun(tmp_path)) == {}
    assert (tmp_path / "calls.log").read_text() == "called" * len(CHATS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "why"),
    [
        (
            "import pyarrow.parquet as pq\n"
            "system = lambda: pq.read_table(f'{HERE}/lists/sys' + 'tem.parquet')['text'][0].as_py()",
            "the transform imports pyarrow, which can read files unseen",
        ),
        (
            "for n in range(1001):\n    try: open(f'/absent/{n}')\n    except OSError: pass\n"
            + READERS["for each record"],
            "the transform opens over 1,000 files",
        ),
        (
            "system = lambda: os.popen('cat lists/system.txt').read()",
            "the transform starts a program, which can read files unseen",
        ),
        (
            "db = sqlite3.connect(':memory:')\ndb.execute(f\"ATTACH '{HERE}/lists/system.db' AS other\")\n"
            "system = lambda: db.execute('SELECT * FROM t').fetchone()[0]",
            "the transform attaches a SQLite database",
        ),
        (
            "import sentencepiece\n" + READERS["for each record"],
            "the transform imports sentencepiece, which can read files unseen",
        ),
    ],
    ids=["a library", "many files", "a program", "ATTACH", "a model's library"],
)
def test_a_transform_that_cannot_be_followed_is_always_called(tmp_path, monkeypatch, reader, why):
    first_run(tmp_path, reader, monkeypatch)
    same = rerun(tmp_path)
    write_files(tmp_path, "New", monkeypatch)

    assert list(built(same)) == ["export"] and same.stages["export"]["why"] == why
    assert is_as_with("New", rerun(tmp_path), tmp_path)
