"""Compare the cost of one long agent trace with that of many short ones, which have as many turns in all.

    python benchmarks/long_traces.py [TEMPLATE...]

The templates are named as in TRL's wheel. The long trace is timed whole, and with rows that are too short for
it. The time is the CPU time of tokenizing alone, since the start of a run would hide it.
"""

import argparse
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from comparisons import TEMPLATES, write_qwen3
from harness import LENGTH, add_tokenizer, tokenizer_folder, write_recipe

import packline
from packline.chat.encoder import Encoder
from packline.model.example_batch import Chats, batch_of
from packline.runs.setup.tokenizer_check import checked_encoder
from packline.runs.setup.tokenizer_choice import choose
from packline.sources.schemas import read_record

TURNS, SHORT = 2000, 20
TOOL = {
    "type": "function",
    "function": {
        "name": "add",
        "description": "Works out a sum.",
        "parameters": {"type": "object", "properties": {"sum": {"type": "string"}}},
    },
}


def trace(turns: int) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Add up the numbers."}]
    for n in range(turns - 1):
        call = {"type": "function", "function": {"name": "add", "arguments": {"sum": f"{n}+1"}}}
        thought = f"So far I have {n}, and the next number is 1."
        messages.append(
            {"role": "assistant", "content": "", "reasoning_content": thought, "tool_calls": [call]}
        )
        messages.append({"role": "tool", "content": str(n + 1)})
    messages.append({"role": "assistant", "content": str(turns), "reasoning_content": "That was the last."})
    return {"messages": messages, "tools": [TOOL]}


def seconds_for(encoder: Encoder, records: list[dict[str, Any]], row_length: int | None) -> float:
    chats, times = Chats(batch_of([read_record(each) for each in records])), []
    for _ in range(3):
        started = time.process_time()
        encoded = encoder.encode(chats, row_length=row_length)
        times.append(time.process_time() - started)
        assert not encoded.rejected, encoded.rejected[0]
    return sorted(times)[1]


def encoder_with(template: Path, tokenizer: Path, scratch: Path) -> Encoder:
    """The tokenizer gets a token for each tag of the form <|name|> in the template."""
    folder = write_qwen3(tokenizer, scratch / template.stem, re.findall(r"<\|\w+\|>", template.read_text()))
    recipe = packline.Recipe.load(write_recipe(scratch, scratch, folder), {"chat.template": str(template)})
    return checked_encoder(choose(recipe))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("templates", nargs="*", default=["qwen3", "gptoss"])
    add_tokenizer(parser)
    options = parser.parse_args()
    print(f"{'':14}{TURNS // SHORT} of {SHORT}   1 of {TURNS:,}   ratio   with rows of {LENGTH:,}   ratio")
    for name in options.templates:
        with TemporaryDirectory() as scratch:
            encoder = encoder_with(
                TEMPLATES / f"{name}.jinja", tokenizer_folder(options.tokenizer), Path(scratch)
            )
        short = seconds_for(encoder, [trace(SHORT)] * (TURNS // SHORT), None)
        whole, cut = (seconds_for(encoder, [trace(TURNS)], length) for length in (None, LENGTH))
        print(f"{name:14}{short:7.2f} s{whole:11.2f} s{whole / short:8.1f}{cut:19.2f} s{cut / short:8.1f}")


if __name__ == "__main__":
    main()
