"""What speed.py compares: the work, the sides that do it, and packline's targets."""

import json
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from harness import LENGTH, PEERS, ROOT, WORKERS, Command, python_of, recipe_command, write_recipe

MATERIAL = ROOT / ".venvs" / "material" / "files"
TEMPLATES = MATERIAL / "trl" / "chat_templates"
QWEN_TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
# TRL cuts a chat that is too long, so packline does too. The check of agreement counts any rejects.
CHAT_SETTINGS = ["output.trainer=trl", "pack.overflow=truncate", "max_rejected=1"]
SMALL_FILES = 5000


class Inputs(NamedTuple):
    corpus: Path
    tokenizer: Path
    settings: list[str]
    scratch: Path


@dataclass(frozen=True)
class Side:
    name: str
    # A peer prints its own seconds, which leave out its imports. The others are timed as whole processes.
    kind: Literal["packline", "peer", "process"]
    # Given an empty folder for its caches and its output, the commands that run at once.
    commands: Callable[[Path], list[Command]]
    # What to do first, if it can't run here.
    remedy: str | None = None


class Ratio(NamedTuple):
    """One side's time over another's, and the target for that."""

    side: str
    other: str
    at_least: float | None = None
    at_most: float | None = None
    by_cpu: bool = False  # whether the times are CPU seconds


@dataclass(frozen=True)
class Comparison:
    title: str
    # The first is packline, and the others' outputs are checked against its own.
    sides: list[Side]
    ratios: list[Ratio]
    # A short time needs more runs to settle.
    repeats: int = 1
    # The sides write different samples on purpose. So times are for each token, and outputs aren't compared.
    per_token: bool = False
    input_bytes: int = 0  # if given, the first side's memory and store have targets


class Missing(Exception):
    """A comparison can't run here. The message says what to do first."""


def chats(inputs: Inputs) -> Comparison:
    folder = folder_of(inputs, "chat", "chats")
    recipe = (folder, inputs.tokenizer, CHAT_SETTINGS + inputs.settings)
    floor = [sys.executable, PEERS / "floor.py", inputs.tokenizer / "tokenizer.json"]
    no_java = None if shutil.which("java") else "install Java 17 or later"
    return Comparison(
        f"Chats to `trl` Parquet, {size_of(folder)}",
        [
            packline("packline", *recipe),
            packline("spark", *recipe, "engine.kind=spark", remedy=no_java),
            beside_transformers(*recipe),
            Side(
                "floor",
                "process",
                lambda _: [[*floor, n, WORKERS, *files_in(folder)] for n in range(WORKERS)],
            ),
            trl(folder, inputs.tokenizer),
        ],
        [
            Ratio("trl", "packline", at_least=25),
            Ratio("packline", "floor", at_most=3.5),
            Ratio("transformers", "packline", at_most=1.5),
            Ratio("trl", "transformers"),
            Ratio("trl", "spark", at_least=8),
        ],
        input_bytes=bytes_in(folder),
    )


def text(inputs: Inputs) -> Comparison:
    folder = folder_of(inputs, "text", "texts")
    recipe = (folder, inputs.tokenizer, ["output.trainer=megatron", *inputs.settings])
    script = [python_of("datatrove"), PEERS / "datatrove_megatron.py", inputs.tokenizer]
    return Comparison(
        f"Text to Megatron's files, {size_of(folder)}",
        [
            packline("packline", *recipe),
            beside_transformers(*recipe),
            Side(
                "datatrove", "peer", lambda empty: [[*script, empty, WORKERS, folder]], unbuilt("datatrove")
            ),
        ],
        [Ratio("datatrove", "packline"), Ratio("datatrove", "transformers", at_least=8)],
        input_bytes=bytes_in(folder),
    )


def mistral(inputs: Inputs) -> Comparison:
    folder = folder_of(inputs, "chat", "chats")
    if remedy := unbuilt("material"):
        raise Missing(remedy)
    model, template = MATERIAL / "mistral_common" / "data" / "tokenizer.model.v1", TEMPLATES / "mistral.jinja"
    script = [sys.executable, PEERS / "sentencepiece_encode.py", model, template]
    return Comparison(
        f"Chats with Mistral's SentencePiece model, {size_of(folder)}",
        [
            beside_transformers(
                folder, model, [*CHAT_SETTINGS, *inputs.settings, f"chat.template={template}"]
            ),
            Side("sentencepiece", "peer", lambda empty: [[*script, empty, WORKERS, *files_in(folder)]]),
        ],
        [Ratio("sentencepiece", "transformers", at_least=2)],
    )


def tools(inputs: Inputs) -> Comparison:
    folder = folder_of(inputs, "tools", "chats with tools, in OpenAI's form,")
    tokenizer = qwen3_for(inputs)
    recipe = (folder, tokenizer, CHAT_SETTINGS + inputs.settings)
    return Comparison(
        f"Tool chats under the Qwen3 template, {size_of(folder)}",
        [packline("packline", *recipe), trl(folder, tokenizer)],
        [Ratio("trl", "packline", at_least=5)],
    )


def agents(inputs: Inputs) -> Comparison:
    folder, tokenizer = folder_of(inputs, "agents", "agent traces"), qwen3_for(inputs)
    return Comparison(
        f"Agent traces under the Qwen3 template, {size_of(folder)}",
        [packline("packline", folder, tokenizer, CHAT_SETTINGS + inputs.settings), trl(folder, tokenizer)],
        [Ratio("trl", "packline", at_least=3)],
    )


def reasoning(inputs: Inputs) -> Comparison:
    folder, tokenizer = (
        folder_of(inputs, "reasoning", "chats with several reasoned replies"),
        qwen3_for(inputs),
    )
    return Comparison(
        f"Reasoned chats under the Qwen3 template, {size_of(folder)}",
        [packline("packline", folder, tokenizer, CHAT_SETTINGS + inputs.settings), trl(folder, tokenizer)],
        [Ratio("trl", "packline")],
        per_token=True,
    )


def workers(inputs: Inputs) -> Comparison:
    first = files_in(folder_of(inputs, "chat", "chats"))[0]
    recipe = (first, inputs.tokenizer, CHAT_SETTINGS + inputs.settings)
    return Comparison(
        f"Two workers and one, on one file of {first.stat().st_size / 1e6:,.0f} MB",
        [packline("packline", *recipe), packline("one-worker", *recipe, "engine.workers=1")],
        [Ratio("one-worker", "packline", at_least=1.3)],
        repeats=3,
    )


def files(inputs: Inputs) -> Comparison:
    with files_in(folder_of(inputs, "chat", "chats"))[0].open("rb") as corpus:
        lines = list(islice(corpus, SMALL_FILES))
    one, many = inputs.scratch / "one.jsonl", inputs.scratch / "many"
    one.write_bytes(b"".join(lines))
    many.mkdir()
    for number, line in enumerate(lines):
        (many / f"{number:06}.jsonl").write_bytes(line)
    rest = (inputs.tokenizer, CHAT_SETTINGS + inputs.settings)
    return Comparison(
        f"{len(lines):,} chats in one file, and in a file each",
        [packline("one-file", one, *rest), packline("many-files", many, *rest)],
        [Ratio("many-files", "one-file", at_most=3, by_cpu=True)],
    )


def start(_: Inputs) -> Comparison:
    def example(empty: Path) -> list[Command]:
        settings = ["engine.kind=local", f"store={empty / 'store'}", f"output.path={empty / 'out'}"]
        return [recipe_command(ROOT / "recipes" / "example.yaml", settings)]

    return Comparison(
        "Starting: the example, `packline --help`, and importing NumPy",
        [
            Side("example", "packline", example),
            Side("help", "process", lambda _: [[sys.executable, "-m", "packline", "--help"]]),
            Side("numpy", "process", lambda _: [[sys.executable, "-c", "import numpy"]]),
        ],
        [Ratio("help", "numpy", at_most=3), Ratio("example", "numpy", at_most=10)],
        repeats=7,
    )


COMPARISONS = {
    build.__name__: build for build in (chats, text, mistral, tools, agents, reasoning, workers, files, start)
}


def packline(
    name: str,
    corpus: Path,
    tokenizer: Path,
    settings: Sequence[str],
    *more_settings: str,
    python: str | Path = sys.executable,
    remedy: str | None = None,
) -> Side:
    def commands(empty: Path) -> list[Command]:
        return [recipe_command(write_recipe(empty, corpus, tokenizer), [*settings, *more_settings], python)]

    return Side(name, "packline", commands, remedy)


def beside_transformers(corpus: Path, tokenizer: Path, settings: Sequence[str]) -> Side:
    """The usual install. transformers holds tokenizers below 1.0, the release that the peers use."""
    python, remedy = python_of("transformers"), unbuilt("transformers")
    return packline("transformers", corpus, tokenizer, settings, python=python, remedy=remedy)


def trl(corpus: Path, tokenizer: Path) -> Side:
    script = [python_of("torch"), PEERS / "trl_sft.py", tokenizer, LENGTH]
    return Side("trl", "peer", lambda empty: [[*script, empty, WORKERS, *files_in(corpus)]], unbuilt("torch"))


def qwen3_for(inputs: Inputs) -> Path:
    if remedy := unbuilt("material"):
        raise Missing(remedy)
    return write_qwen3(inputs.tokenizer, inputs.scratch / "qwen3")


def write_qwen3(tokenizer: Path, folder: Path, more_tags: Sequence[str] = ()) -> Path:
    """The tokenizer with Qwen3's template and tags. As in Qwen3, those are tokens, but not special."""
    spec = json.loads((tokenizer / "tokenizer.json").read_bytes())
    first_id = 1 + max(*spec["model"]["vocab"].values(), *(each["id"] for each in spec["added_tokens"]))
    known = {each["content"] for each in spec["added_tokens"]}
    tags = [tag for tag in dict.fromkeys([*QWEN_TAGS, *more_tags]) if tag not in known]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    spec["added_tokens"] += [{"id": id, "content": tag, **flags} for id, tag in enumerate(tags, first_id)]
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    shutil.copy(TEMPLATES / "qwen3.jinja", folder / "chat_template.jinja")
    return folder


def unbuilt(environment: str) -> str | None:
    ready = f".venvs/{environment}/ready"
    return None if (ROOT / ready).exists() else f"run `make {ready}`"


def folder_of(inputs: Inputs, name: str, records: str) -> Path:
    if not files_in(inputs.corpus / name):
        raise Missing(f"put {records} in {inputs.corpus / name}, as .jsonl files")
    return inputs.corpus / name


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.jsonl"))


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def size_of(folder: Path) -> str:
    return f"{bytes_in(folder) / 1e6:,.0f} MB"
