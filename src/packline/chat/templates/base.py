"""What every chat template provides."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from packline.chat.train_on import Training
from packline.errors import Rejected
from packline.model.example import Example
from packline.model.reasons import TEMPLATE_DROPPED

MessageDict = dict[str, Any]  # a message as a Jinja template gets it
Span = tuple[int, int]
Fits = Callable[[str], bool]  # whether a text has no more tokens than a row holds


# The prefix of every temporary word that packline puts into a chat. Lower-case letters survive trimming, JSON
# and normalizers. The prefix is computed, so that even this file, used as training data, doesn't contain it.
RARE = "".join(chr(ord("a") + byte % 26) for byte in hashlib.sha256(b"packline").digest()[:12])


class ReplyEnd(NamedTuple):
    position: int
    is_call: bool


class Rendered(NamedTuple):
    """A sample's text, and each reply's span: what the model writes after the header, through the stop.

    <|im_start|>user⏎Hi<|im_end|>⏎<|im_start|>assistant⏎Hello<|im_end|>⏎
                                                        └──── span ───┘

    Where everything is trained, the spans mark what is not.
    """

    text: str
    spans: list[Span]
    ends: list[ReplyEnd]  # of the trained replies
    holes: Sequence[Span] = ()  # the parts of the trained replies that are switched off
    lost_reasoning: bool = False  # whether a reply's reasoning was to be trained, and is not
    is_partial: bool = False  # whether the chat goes on, far past the length of a row
    images: int | None = None  # how many of the chat's images the sample has, unless it has all


class Watcher(Protocol):
    """Follows what is done with a chat's texts while the chat is rendered."""

    def apply(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Carry out one of the template's operations, such as "|trim", ".startswith", "in" or "[]"."""

    def search(self, text: str, strings: frozenset[str]) -> None:
        """Note that packline looks for these strings in this text, and that its result depends on them."""

    def lose_track(self) -> None:
        """Note that something was done with the texts that no watcher can follow."""


class Template(Protocol):
    controls: dict[str, int]  # the control strings and their ids
    stops: list[str]  # the strings that can end a reply
    plain_tags: list[str]  # tags that the template writes, but that the tokenizer has no token for

    @property
    def thinking_switch(self) -> str | None:
        """The variable that turns thinking on, if thinking is off."""

    def with_variables(self, variables: Mapping[str, Any]) -> "Template":
        """The template with these variables set, over any that the recipe sets."""

    def reads(self, key: str) -> bool:
        """Whether this key in a message's `other_keys` can change the rendering."""

    def render(
        self, chat: Example, training: Training, watcher: Watcher | None = None, fits: Fits | None = None
    ) -> list[Rendered]:
        """Render a chat as one sample or several, and find its replies.

        With `fits`, the work on a long chat may stop where the rest is sure to be too long for a row.
        Raises `Rejected` if the template refuses the chat, drops part of it, or hides a reply's place.
        """


def dropped(what: str) -> Rejected:
    return Rejected(
        TEMPLATE_DROPPED,
        f"The chat template leaves out {what}. Remove that, or use a template that prints it.",
    )


def appears(name: str, text: str) -> bool:
    return name in text or any(json.dumps(name, ensure_ascii=on)[1:-1] in text for on in (False, True))
