"""The least that any tool must do: parse the JSON and encode each message's text, on one core.

python floor.py TOKENIZER_JSON FILE...
"""

import sys

import msgspec
import tokenizers


class Message(msgspec.Struct):
    content: str


class Chat(msgspec.Struct):
    messages: list[Message] = []
    conversations: list[Message] = []


def main(tokenizer_file: str, *files: str) -> None:
    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file).compile()
    decoder = msgspec.json.Decoder(Chat)
    for name in files:
        with open(name, "rb") as file:
            while block := file.read(2 << 20) + file.readline():
                chats = decoder.decode_lines(block)
                texts = [message.content for chat in chats for message in chat.messages or chat.conversations]
                tokenizer.encode_batch(texts, add_special_tokens=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
