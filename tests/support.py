"""What the tests share: small tokenizers, seeded chats, recipes, and ways to look at an output."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline.formats import FORMATS
from packline.model.example import Example, Kind, Message
from packline.model.example_batch import Chats, batch_of
from packline.model.samples import Samples
from packline.sources.files.chunks import JsonChunk
from packline.sources.reading import read_chunk
from packline.sources.rules import RecordReader, Rules
from packline.sources.schemas import read_record

ROOT = Path(__file__).parent.parent
YIZHAO = ROOT / "tests" / "data" / "yizhao"
EXAMPLE_MODEL = ROOT / "examples" / "tokenizer.model"
MATERIAL = ROOT / ".venvs" / "material" / "files"  # real templates and tokenizers, from other packages
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The formats that hold any trainer's tokens.
TOKEN_FORMATS = {name: each for name, each in FORMATS.items() if name not in ("olmo", "jsonl")}
# Each format with each of its values of `output.compression`.
COMPRESSED_FORMATS = {
    (name, key): each for name in FORMATS for key, each in FORMATS[name].compressions.items()
}

# Settings under which a few dozen messy lines make several shards and groups.
SMALL = {"shards": {"source_size": 3000, "group_tokens": 1500}, "max_rejected": 0.5}

WORDS = ["the", "chain", "is", "water", "42", "Why", "blue", "茶", "é", "🙂", "a,b", "{x}", "%s", "\n", "  "]


def need(present, what):
    """Skip without something that users may lack. CI must have it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(name, what, *folders):
    folders = [ROOT / ".venvs" / "programs" / "bin", *folders, os.environ["PATH"]]
    program = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    need(program, what)
    return program


def need_spark():
    from packline import RecipeError
    from packline.engines.spark.sessions import Settings, require_spark

    try:
        require_spark(Settings())
    except RecipeError:
        need(False, "Java and PySpark")


def need_smollm2():
    from packline import PacklineError
    from packline.tokenizers.files.locate import read_tokenizer

    try:
        read_tokenizer(SMOLLM2, ROOT, None)
    except PacklineError as error:
        need(False, f"the Hugging Face hub ({error})")


def copy_working_tree(folder):
    """What a clone would hold, with all that is not yet committed."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "git, and a clone")
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard", "-z"], cwd=ROOT, text=True
    )
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def python_of(environment):
    python = ROOT / ".venvs" / environment / "bin" / "python"
    need(python.exists(), f"the {environment} environment, which `make test-slow` builds")
    return python


def judge(name, *arguments, environment=None, overlay=None):
    """Run a script from judges/ in its library's environment. An overlay's packages come before its own."""
    python = python_of(environment or {"datasets": "transformers"}.get(name, name))
    script = ROOT / "tests" / "judges" / f"{name}_judge.py"
    # Without these, glibc maps each large tensor afresh, and page faults double the time of a training.
    env = os.environ | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
    env["OMP_NUM_THREADS"] = "1"  # torch's threads would wait for each other behind the other tests
    env["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    if overlay:
        packages = python_of(overlay).parent.parent / "files"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(packages), env.get("PYTHONPATH")]))
    done = subprocess.run([python, script, *map(str, arguments)], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def mind_dataset(scratch, *files):
    judge("mindspore", "read", scratch / "rows.json", *files)
    return json.loads((scratch / "rows.json").read_text())


def packline(*arguments, cwd=None):
    command = [sys.executable, "-m", "packline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def turns(roles, contents, switched_off=()):
    """An example with these roles and contents."""
    said = enumerate(zip(roles, contents, strict=True))
    return Example([Message(role, content, switched_off=n in switched_off) for n, (role, content) in said])


def as_chats(items):
    """What the encoder gets for some examples, records or texts."""
    read = {dict: read_record, str: Example.of_text, Example: lambda example: example}
    return Chats(batch_of([read[type(item)](item) for item in items]))


def read_all(records, **rules):
    """What a source with these rules makes of some records: examples, rejects and unused fields."""
    reader = RecordReader(Rules(**rules))
    batch, rejects = read_chunk(JsonChunk([json.dumps(each).encode() for each in records], 1), 1, reader)
    return batch, rejects, reader.unused


def read_with(record, **rules):
    """The example that a source with these rules makes of a record. A reject is raised, with its hint."""
    if rejects := read_all([record], **rules)[1]:
        raise rejects[0].error
    return RecordReader(Rules(**rules)).read(json.loads(json.dumps(record)))[0].result


def encode(encoder, items, *arguments, **options):
    return encoder.encode(as_chats(items), *arguments, **options)


def from_tokens(ids, trained, lengths, kinds=Kind.CHAT):
    """Samples whose lines are their numbers. Every two samples of the kind `PAIR` are one record."""
    numbers, kinds = np.arange(len(lengths)), np.broadcast_to(kinds, len(lengths)).astype(np.uint8)
    return (
        Samples.of(np.array(lengths, np.int64), np.where(kinds == Kind.PAIR, numbers // 2 * 2, numbers))
        .with_tokens(ids=np.array(ids, np.int32), trained=np.array(trained, np.uint8))
        .with_columns(line=numbers, kind=kinds, shares_row=(kinds == Kind.PAIR).astype(np.uint8))
    )


def chat(*contents, **other):
    """A record whose messages alternate between user and assistant."""
    roles = ["user", "assistant"] * len(contents)
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)], **other}


def random_chats(count, seed=0, most_words=20):
    rng = random.Random(seed)

    def text():
        return " ".join(["so", *rng.choices(WORDS, k=rng.randint(0, most_words))])

    return [chat(*(text() for _ in range(rng.choice([2, 2, 2, 4]))), id=n) for n in range(count)]


def messy_lines(count, seed=0):
    """Chats with every kind of reject among them, first and last included. Gives lines and their reasons."""
    bad = {
        "broken_json": '{"messages": [',
        "unknown_role": json.dumps({"messages": [{"role": "robot", "content": "x"}]}),
        "no_reply": json.dumps(chat("Hello?")),
        "empty_reply": json.dumps(chat("Hello?", " ")),
        "too_long": json.dumps(chat("Go on", "chain " * 300)),
    }
    rng = random.Random(seed)
    lines, reasons = [], {}
    for number, record in enumerate(random_chats(count, seed, most_words=8), 1):
        if number in (1, count) or rng.random() < 0.25:
            reasons[number] = rng.choice(list(bad))
        lines.append(bad[reasons[number]] if number in reasons else json.dumps(record, ensure_ascii=False))
    return lines, reasons


def age(folder, hours):
    """As if all in the folder had been written that long ago."""
    then = time.time() - 3600 * hours
    for path in folder.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in records)
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def write_recipe(folder, records=None, **changes):
    """A recipe for folder/data with the example's tokenizer. A dict is merged into its section."""
    if records is not None:
        write_lines(folder / "data" / "chats.jsonl", records)
    keys = {
        "name": "test",
        "sources": [{"path": "data"}],
        "tokenizer": {"path": str(EXAMPLE_MODEL)},
        "chat": {"template": "chatml"},
        "pack": {"length": 256},
        "output": {"path": "out"},
        "engine": {"workers": 1},
    }
    for key, value in changes.items():
        keys[key] = keys.get(key, {}) | value if isinstance(value, dict) else value
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "recipe.yaml").write_text(json.dumps(keys, indent=1))
    return folder / "recipe.yaml"


def parquet_rows(result):
    return [row for file in result.splits["train"]["files"] for row in pq.read_table(file).to_pylist()]


def run(folder, records=None, **changes):
    from packline import run

    return run(write_recipe(folder, records, **changes))


def printed_lines(result):
    """The code that `packline run` ends with, which is for the training split."""
    from packline.cli.summary import summary

    return textwrap.dedent(re.split(r"\nLoad \w+ with:\n", summary(result))[-1])


def without_training(lines):
    """Just the lines that load the rows."""
    loading = re.split(r"(?m)^(?:(?:validation|collator|args) =|class )", lines)[0]
    return re.sub(r"(?m)^(from trl |from transformers |import torch).*\n", "", loading)


def built(result):
    return {stage: counts["built"] for stage, counts in result.stages.items() if counts["built"]}


def samples(result):
    """The ids of each sample in a `generic` Parquet output, and its labels that carry loss."""
    for row in parquet_rows(result):
        for segment in range(1, max(row["segment_ids"]) + 1):
            here = [n for n, each in enumerate(row["segment_ids"]) if each == segment]
            yield (
                [row["input_ids"][n] for n in here],
                [row["labels"][n] for n in here if row["labels"][n] >= 0],
            )


def origins(result):
    files = json.loads(Path(result.manifest).read_text())["splits"]["train"]["files"]
    paths = [Path(result.output) / file["origins"]["name"] for file in files]
    return [origin for path in paths for origin in pa.ipc.open_file(path).read_all().to_pylist()]


def version_bytes(result):
    folder = Path(result.output)
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
