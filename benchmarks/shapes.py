"""Compare the fast path's CPU time with that of rendering every chat, when few chats share a shape.

python benchmarks/shapes.py
"""

import argparse
import time
from pathlib import Path

from harness import add_tokenizer, tokenizer_folder

from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.model.example import Example, Message
from packline.model.example_batch import Chats, batch_of
from packline.tokenizers.files.locate import read_tokenizer

CHATS, RUNS = 4096, 5


def chat(number: int, shape: int) -> Example:
    """The whitespace at the end of the question spells the shape's number."""
    spaces = f"{shape:b}".translate({ord("0"): " ", ord("1"): "\n"})
    return Example(
        [Message("user", f"What follows {number}?{spaces}"), Message("assistant", f"{number + 1}.")]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_tokenizer(parser)
    files = read_tokenizer(str(tokenizer_folder(parser.parse_args().tokenizer)), Path(), None)

    def seconds(chats: Chats, fill: bool) -> float:
        encoder = Encoder(files, Settings(files.templates["default"]))  # it must know no shape yet
        encoder.tokenizer.encode(["Load the libraries. " * 10_000])
        started = time.process_time()
        encoder.encode(chats, fill=fill)
        return time.process_time() - started

    print("Chats of one shape   Fast path / plain")
    for alike in (1, 2, 4, 8, 16, 64, CHATS):
        chats = Chats(batch_of([chat(number, number // alike) for number in range(CHATS)]))
        runs = [(seconds(chats, fill=True), seconds(chats, fill=False)) for _ in range(RUNS)]
        fast, plain = map(min, zip(*runs, strict=True))
        print(f"{alike:18,}{fast / plain:20.2f}")


if __name__ == "__main__":
    main()
