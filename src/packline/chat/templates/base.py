"""What a chat is, and what every chat template provides."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "reasoning")
TOOL_TEXT_KEYS = ("function_calls", "functions", "tools", "tool_plan")  # some models keep tool data as text
# The keys of a message that must be printed or accounted for.
DATA_KEYS = frozenset(["content", "parts", "result", "tool_calls", *REASONING_KEYS, *TOOL_TEXT_KEYS])

# The start of every word that packline puts into a chat for a while. Lower-case letters survive trimming,
# JSON and normalizers. They are computed, so that not even this file, met as training data, contains them.
RARE = "".join(chr(ord("a") + byte % 26) for byte in hashlib.sha256(b"packline").digest()[:12])


class Chat(NamedTuple):
    """Most chats are only roles and contents, and are cheap to handle in this form."""

    roles: tuple[str, ...]
    contents: Sequence[str]
    # Each message's other keys. Content that is not a string is here too, as `"content": None`, as a list of
    # texts under "parts", or as a tool's JSON under "result".
    fields: Sequence[Message] | None = None
    tools: str | None = None  # the definitions, as JSON text
    skipped: tuple[int, ...] = ()  # the messages that are replies, but get no span

    def messages(self) -> list[Message]:
        fields = self.fields or [{}] * len(self.roles)
        return [
            {"role": role, "content": content, **other}
            for role, content, other in zip(self.roles, self.contents, fields, strict=True)
        ]


class Rendered(NamedTuple):
    """A chat's text, and for each reply what the model would write: from its header through its stop.

    <|im_start|>user⏎Hi<|im_end|>⏎<|im_start|>assistant⏎Hello<|im_end|>⏎
                                                        └──── span ───┘
    """

    text: str
    spans: list[tuple[int, int]]
    lost_reasoning: bool = False


class Watcher(Protocol):
    """Follows what is done with a chat's texts while the chat is rendered."""

    def apply(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Message) -> Any:
        """Carry out one of the template's operations, such as "|trim", ".startswith", "in" or "[]"."""

    def search(self, text: str, strings: frozenset[str]) -> None:
        """Note that packline looks for these strings in this text, and that its result depends on them."""

    def lose_track(self) -> None:
        """Note that something was done with the texts that no watcher can follow."""


class Template(Protocol):
    controls: dict[str, int]  # the control strings and their ids
    stops: list[str]  # the strings that can end a reply
    plain_tags: list[str]  # turn markers that it writes, but that the tokenizer has no token for

    def reads(self, key: str) -> bool:
        """Whether this key of a message can matter. Those in `DATA_KEYS` always do."""

    def render(self, chat: Chat, watcher: Watcher | None = None) -> Rendered:
        """Raises `Rejected` if the template refuses the chat, drops part of it, or hides a reply's place."""


def content_as_text(message: Message) -> str:
    if "result" in message:
        return json.dumps(message["result"], ensure_ascii=False)
    return "".join(message.get("parts", [message["content"] or ""]))


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool) -> Any:
    """A copy of JSON data with each string changed."""
    if type(value) is str:
        return change(value)
    if type(value) is list:
        return [map_strings(item, change, keys=keys) for item in value]
    if type(value) is dict:
        return {change(k) if keys else k: map_strings(v, change, keys=keys) for k, v in value.items()}
    return value
