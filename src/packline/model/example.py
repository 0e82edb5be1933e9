"""`Example`: the typed form of a record. Schemas make examples, and curation and templates read them."""

import json
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, Literal

from msgspec import Struct

from packline.errors import Rejected, is_unicode
from packline.model.reasons import BAD_ENCODING

ROLES = ("user", "assistant", "system", "developer", "tool")
TrainOn = Literal["assistant", "last", "all"]
Task = Literal["sft", "preference", "reward", "kto", "rl"]
PAIR_TASKS = ("preference", "reward")
SplitTurns = Literal["auto", "always", "never"]
MAX_TOOL_DEPTH = 32  # of tool data, since templates walk it with recursive macros
SIDE_NAMES = ("chosen", "rejected")  # what users call a pair's two sides


class Kind(IntEnum):
    CHAT = 0
    TEXT = 1  # the only kind that may be split across rows
    PAIR = 2
    SEGMENTS = 3  # a text of which only some parts are trained
    PROMPT = 4  # a chat that has no reply yet, for reinforcement learning


class ToolCall(Struct, frozen=True, gc=False):
    name: str
    arguments: dict[str, Any]
    id: str | None = None
    # The call without its arguments, kept if the record has extra keys or an unusual key order, because some
    # templates print the whole call.
    as_written: dict[str, Any] | None = None

    def as_dict(self) -> dict[str, Any]:
        """The call in OpenAI's form."""
        function = {"name": self.name, "arguments": self.arguments}
        if self.as_written:
            return self.as_written | {"function": self.as_written["function"] | function}
        return ({} if self.id is None else {"id": self.id}) | {"type": "function", "function": function}


class Image(Struct, frozen=True, gc=False):
    """An image in a message. A schema gives its `source` or its `data`, and export then adds the rest."""

    part: int  # its position among the message's `parts`, which have an empty text there
    source: str = ""  # a path or a URI, as the record gives it
    data: bytes | None = None  # the image's file, if the record holds that. Export removes it
    name: str = ""  # a digest of the file, and the ending of its format
    size: int = 0  # in bytes
    width: int = 0  # in pixels, after any EXIF rotation
    height: int = 0


class Message(Struct, frozen=True, gc=False):
    role: str
    content: str | None = ""  # None in a reply that only calls tools. Empty if `parts` or `result` is set
    parts: list[str] | None = None  # the content, if the record gave it as a list of texts
    result: Any = None  # a tool's result, if the record gave it as a JSON object or list
    reasoning: str | None = None
    reasoning_key: str | None = None  # another name under which the template also gets the reasoning
    tool_calls: list[ToolCall] | None = None
    other_keys: dict[str, Any] | None = None  # such as `name`. They go to the template as they are
    switched_off: bool = False  # a reply that is never trained
    in_prompt: bool = False  # a reply inside a prompt, which only `train_on: all` trains
    parts_off: list[int] | None = None  # the positions of the `parts` that are never trained
    images: list[Image] | None = None

    @property
    def text(self) -> str:
        """The content as one string, whichever form it has."""
        if self.result is not None:
            return json.dumps(self.result, ensure_ascii=False)
        return "".join(self.parts) if self.parts else self.content or ""

    @property
    def outline(self) -> tuple[str, bool, bool, bool, int]:
        """The role, whether the message has text, reasoning and calls, and its number of images."""
        has = bool(self.content or self.parts), bool(self.reasoning), bool(self.tool_calls)
        return self.role, *has, len(self.images or ())

    @property
    def is_plain(self) -> bool:
        """Whether a template gets only a role and a string."""
        details = self.parts or self.tool_calls or self.other_keys
        return not details and self.content is not None and self.result is None and self.reasoning is None


class Example(Struct, frozen=True, gc=False):
    """A chat, a preference pair, a prompt or a text. A text is one message whose role is empty."""

    messages: list[Message]  # in a pair, the whole chat of the chosen side
    dispreferred: list[Message] | None = None  # the whole chat of a pair's other side
    tools: str | None = None  # the tool definitions, kept as JSON text since they are free-form JSON Schema
    label: float | None = None  # a score or a weight, say, for a trainer that writes a label for each sample
    variables: str | None = None  # the record's own template variables, as a JSON object
    is_prompt: bool = False  # whether the model itself is to write the reply
    truth: str | None = None  # a prompt's ground truth, as JSON text
    # These four come from the source's rules, and not from a schema.
    id: str | None = None  # as JSON text, so that 7 and "7" stay apart
    split: str | None = None  # the held-out split that the record's `split` column names
    split_key: str | None = None  # the record's value under `curate.split_by`
    kept: str | None = None  # the fields that stay with the samples, as a JSON object

    @staticmethod
    def of_text(text: str) -> "Example":
        return Example([Message("", text)])

    @property
    def kind(self) -> Kind:
        if self.messages[0].role:
            return Kind.PAIR if self.dispreferred else Kind.PROMPT if self.is_prompt else Kind.CHAT
        return Kind.SEGMENTS if self.messages[0].parts else Kind.TEXT

    @property
    def sides(self) -> list[list[Message]]:
        """The chats that are rendered: two for a pair, and otherwise one."""
        return [self.messages, self.dispreferred] if self.dispreferred else [self.messages]

    @property
    def text(self) -> str:
        """A document's text, or the texts of a chat's messages with a blank line between them."""
        return "\n\n".join(filter(None, (message.text for message in self.messages)))

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(message.role for message in self.messages)


def images_in(*chats: Iterable[Message]) -> list[Image]:
    return [image for chat in chats for message in chat for image in message.images or ()]


def require_unicode(text: str, what: str) -> None:
    if not is_unicode(text):
        half = next(letter for letter in text if not is_unicode(letter))
        raise Rejected(BAD_ENCODING, f"{what} has half of a surrogate pair, {half!r}.", "Remove it.")


def trained_replies(roles: tuple[str, ...], context: tuple[int, ...], train_on: TrainOn) -> frozenset[int]:
    """`context` has the positions of the replies that are not to be trained, from `context_of`."""
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    return frozenset(replies[-1:] if train_on == "last" else replies).difference(context)


def context_of(messages: list[Message], train_on: TrainOn) -> tuple[int, ...]:
    """The positions of the replies that their record marks as context, not to be trained."""
    flags = (each.switched_off or (each.in_prompt and train_on != "all") for each in messages)
    return tuple(index for index, is_context in enumerate(flags) if is_context)
