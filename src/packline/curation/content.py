"""Extract a record's content, ignoring its ids, its metadata and the way that its file spells it."""

import json
from functools import lru_cache, reduce
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from packline.model.conventions.keys import ADDRESSES, TOOL_TEXTS
from packline.model.example import Example, Kind
from packline.model.example_batch import Chats
from packline.model.values.arrays import present

PROMPT_ROLES = ("user", "")  # a text is one message with no role
_SETUP_ROLES = ("system", "developer")

_encode = msgspec.msgpack.Encoder().encode


class Content(NamedTuple):
    """A record's turns. A pair has its chosen chat, and then the rejected side from where the two differ."""

    roles: list[str]
    texts: list[str]  # each message's text, including its reasoning, tool calls and result
    tools: str = ""
    details: Any = None  # anything else that tells records apart, such as which replies are trained
    shared: int | None = None  # in a pair, how many messages both sides have
    images: tuple[str, ...] = ()  # for each turn, the names of its images. Empty if the record has none

    @property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(_encode(self))

    @property
    def prompt(self) -> str:
        """The user's messages joined together, or the whole text if the record is a text."""
        turns = zip(self.roles[: self.shared], self.texts, strict=False)
        return " ".join(text for role, text in turns if role in PROMPT_ROLES)

    @property
    def body(self) -> str:
        turns = zip(self.roles, self.texts, strict=True)
        return " ".join(text for role, text in turns if role not in _SETUP_ROLES)

    @property
    def setup(self) -> str:
        """The record's system prompt and tools, which many records may share."""
        turns = zip(self.roles, self.texts, strict=True)
        return " ".join([self.tools, *(text for role, text in turns if role in _SETUP_ROLES)])


def contents_of(examples: pa.RecordBatch) -> list[Content]:
    """The content of each record in a batch of `EXAMPLES`."""
    chats = Chats(examples)
    roles, texts = chats.roles.to_pylist(), chats.contents.to_pylist()
    contents = [Content(roles[a:b], texts[a:b]) for a, b in pairwise(chats.offsets.tolist())]
    has_flags = chats.with_any(chats.has("switched_off") | chats.has("in_prompt"))
    detailed = np.flatnonzero(chats.has_details | has_flags).tolist()
    for position, chat in zip(detailed, chats.examples(detailed), strict=True):
        contents[position] = _detailed_content(chat)
    if len(contents) > len(examples):
        sides = groupby(zip(chats.records.tolist(), contents, strict=True), itemgetter(0))
        contents = [reduce(_paired, (content for _, content in own)) for _, own in sides]
    # A prompt that has no ground truth is scored by its other columns.
    is_open = (examples["kind"].to_numpy() == Kind.PROMPT) & examples["truth"].is_null().to_numpy(False)
    others = {n: examples["kept"][n].as_py() for n in np.flatnonzero(is_open).tolist()}
    for values in (*(present(examples[name]) for name in ("label", "variables", "truth")), others):
        for n, value in values.items():
            contents[n] = contents[n]._replace(details=(contents[n].details, value))
    return contents


def _detailed_content(chat: Example) -> Content:
    """The content of a chat that has more than roles and strings."""
    texts, marks = [], []
    for n, message in enumerate(chat.messages):
        text, other = "".join(message.parts or [message.content or ""]), message.other_keys or {}
        calls = [[call.name, call.arguments] for call in message.tool_calls or []]
        more = [message.reasoning or None, calls or None, *map(other.get, TOOL_TEXTS), message.result]
        address = [other.get(key) or None for key in ADDRESSES]
        texts.append(_as_text([text, more]))
        if any(each is not None for each in more + address):
            marks.append((n, json.dumps([text, more, address], sort_keys=True)))
    switched_off = [n for n, message in enumerate(chat.messages) if message.switched_off]
    in_prompt = [n for n, message in enumerate(chat.messages) if message.in_prompt]
    spelled, definitions = _tools(chat.tools) if chat.tools else ("", None)
    details: tuple[Any, ...] = (marks, definitions, switched_off, in_prompt)
    if parts_off := [
        (n, each.parts, each.parts_off) for n, each in enumerate(chat.messages) if each.parts_off
    ]:
        details += (parts_off,)
    # Where an image stands in its text makes a difference to the tokens.
    places = [
        [len("".join((each.parts or [])[: image.part])) for image in each.images or ()]
        for each in chat.messages
    ]
    images = tuple("".join(image.name for image in each.images or ()) for each in chat.messages)
    if any(images):
        return Content(list(chat.roles), texts, spelled, (*details, places), images=images)
    return Content(list(chat.roles), texts, spelled, details if any(details) else None)


def _as_text(value: Any) -> str:
    """Join JSON data's keys and values as plain text. In JSON, a line break would become the letter n."""
    if type(value) is dict:
        value = [[key, value[key]] for key in sorted(value)]
    if type(value) is list:
        return " ".join(filter(None, map(_as_text, value)))
    return "" if value is None else str(value)


@lru_cache(maxsize=64)
def _tools(tools: str) -> tuple[str, str]:
    """Return the tool definitions as plain text, and as canonical JSON."""
    functions = [tool.get("function") or tool for tool in json.loads(tools)]
    return _as_text(functions), json.dumps(functions, sort_keys=True)


def _paired(chosen: Content, dispreferred: Content) -> Content:
    sides = (zip(side.roles, side.texts, strict=True) for side in (chosen, dispreferred))
    same = [one == other for one, other in zip(*sides, strict=False)]
    shared = [*same, False].index(False)
    roles, texts = chosen.roles + dispreferred.roles[shared:], chosen.texts + dispreferred.texts[shared:]
    details, images = (len(chosen.roles), chosen.details, dispreferred.details), tuple[str, ...]()
    if chosen.images or dispreferred.images:
        one, other = (side.images or ("",) * len(side.roles) for side in (chosen, dispreferred))
        images = one + other[shared:]
    return Content(roles, texts, chosen.tools, details, shared, images)
