"""What every chat template provides."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from packline.model.example import Example

MessageDict = dict[str, Any]  # a message as a Jinja template gets it


# The prefix of every temporary word that packline puts into a chat. Lower-case letters survive trimming, JSON
# and normalizers. The prefix is computed, so that even this file, used as training data, doesn't contain it.
RARE = "".join(chr(ord("a") + byte % 26) for byte in hashlib.sha256(b"packline").digest()[:12])


class Rendered(NamedTuple):
    """A chat's text, and each reply's span: what the model would write after the header, through the stop.

    <|im_start|>user⏎Hi<|im_end|>⏎<|im_start|>assistant⏎Hello<|im_end|>⏎
                                                        └──── span ───┘
    """

    text: str
    spans: list[tuple[int, int]]
    lost_reasoning: bool = False
    holes: Sequence[
        tuple[int, int]
    ] = ()  # the parts that are switched off, also in replies that have no span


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

    def with_variables(self, variables: Mapping[str, Any]) -> "Template":
        """The template with these variables set, over any that the recipe sets."""

    def reads(self, key: str) -> bool:
        """Whether this key in a message's `other_keys` can change the rendering."""

    def render(
        self, chat: Example, skipped: Collection[int] = (), watcher: Watcher | None = None
    ) -> Rendered:
        """Render a chat and find its replies. `skipped` has the positions of the replies that get no span.

        Raises `Rejected` if the template refuses the chat, drops part of it, or hides a reply's place.
        """
