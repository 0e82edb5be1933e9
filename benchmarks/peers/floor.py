"""The least that any tool must do: parse the JSON and encode each message's text, on one core.

    python benchmarks/peers/floor.py TOKENIZER_JSON PART PARTS FILE...

Each file is cut into PARTS of one size, and this process takes the lines that start in its PART, from 0.
"""

import os
import sys
from collections.abc import Iterator

import msgspec
import tokenizers


class Message(msgspec.Struct):
    content: str


class Chat(msgspec.Struct):
    messages: list[Message] = []
    conversations: list[Message] = []


def blocks_of(name: str, part: int, parts: int) -> Iterator[bytes]:
    start, end = (os.path.getsize(name) * edge // parts for edge in (part, part + 1))
    with open(name, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while (left := end - file.tell()) > 0:
            yield file.read(min(left - 1, 2 << 20)) + file.readline()


def main(tokenizer_file: str, part: str, parts: str, *files: str) -> None:
    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file).compile()
    decoder = msgspec.json.Decoder(Chat)
    for name in files:
        for block in blocks_of(name, int(part), int(parts)):
            chats = decoder.decode_lines(block)
            texts = [message.content for chat in chats for message in chat.messages or chat.conversations]
            tokenizer.encode_batch(texts, add_special_tokens=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
