"""What every chat template provides."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Chat(NamedTuple):
    roles: tuple[str, ...]
    contents: Sequence[str]


class Rendered(NamedTuple):
    """A chat's text, and for each reply what the model would write: from its header through its stop.

    <|im_start|>user⏎Hi<|im_end|>⏎<|im_start|>assistant⏎Hello<|im_end|>⏎
                                                        └──── span ───┘
    """

    text: str
    spans: list[tuple[int, int]]


class Template(Protocol):
    controls: dict[str, int]  # the control strings and their ids
    stops: list[str]  # the strings that can end a reply
    plain_tags: list[str]  # turn markers that it writes, but that the tokenizer has no token for
    constants: list[str]  # the strings that it might look for in a message

    def render(self, chat: Chat) -> Rendered:
        """Raises `Rejected` if the template refuses the chat, drops part of it, or hides a reply's place."""


def rare_word(purpose: str) -> str:
    """Twelve lower-case letters that survive trimming, JSON and normalizers.

    They are computed, so that not even this file, met as training data, contains them.
    """
    return "".join(chr(ord("a") + byte % 26) for byte in hashlib.sha256(purpose.encode()).digest()[:12])
