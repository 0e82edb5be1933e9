"""What a record says, apart from its ids, its metadata and the way that its file spells it."""

import json
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import xxhash

from packline.model.samples import Kind

PROMPT_ROLES = ("user", "")  # a text is one message with no role
_SETUP_ROLES = ("system", "developer")
_SPOKEN_FIELDS = ("tool_plan", "function_calls", "functions", "tools", "result")
_ADDRESS_FIELDS = ("name", "recipient", "channel")

_encode = msgspec.msgpack.Encoder().encode


class Content(NamedTuple):
    """A pair is its chosen chat, and then the rejected one from where they part."""

    roles: list[str]
    texts: list[str]  # with each message's reasoning, calls and result
    tools: str = ""
    details: Any = None  # whatever else makes it another record, such as which replies are trained
    shared: int | None = None  # in a pair, how many messages both sides have

    @property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(_encode(self))

    @property
    def prompt(self) -> str:
        """All that the user says, or the text."""
        turns = zip(self.roles[: self.shared], self.texts, strict=False)
        return " ".join(text for role, text in turns if role in PROMPT_ROLES)

    @property
    def body(self) -> str:
        turns = zip(self.roles, self.texts, strict=True)
        return " ".join(text for role, text in turns if role not in _SETUP_ROLES)

    @property
    def setup(self) -> str:
        """Its system prompt and tools, which many records may share."""
        turns = zip(self.roles, self.texts, strict=True)
        return " ".join([self.tools, *(text for role, text in turns if role in _SETUP_ROLES)])


def contents_of(examples: pa.RecordBatch) -> list[Content]:
    """One for each record of a batch of export's examples."""
    messages = examples["messages"]
    roles, texts = (messages.values.field(name).to_pylist() for name in ("role", "content"))
    contents = [Content(roles[a:b], texts[a:b]) for a, b in pairwise(messages.offsets.to_pylist())]
    rare = [examples[name] for name in ("fields", "tools", "switched_off", "history")]
    if any(column.null_count < len(column) for column in rare):
        contents = list(map(_in_full, contents, *(column.to_pylist() for column in rare)))
    kinds = examples["kind"].to_pylist()
    if Kind.CHOSEN not in kinds:
        return contents
    return [
        _paired(content, contents[n + 1]) if kind == Kind.CHOSEN else content
        for n, (content, kind) in enumerate(zip(contents, kinds, strict=True))
        if kind != Kind.REJECTED
    ]


def _in_full(plain: Content, fields: str | None, tools: str | None, off: Any, history: Any) -> Content:
    """With what the record has beyond roles and texts. The arguments are export's columns."""
    texts, marks = list(plain.texts), []
    for n, other in enumerate(json.loads(fields) if fields else []):
        text = "".join(other.get("parts", [texts[n]]))
        reasoning = other.get("reasoning") or other.get("reasoning_content") or None
        calls = [
            [each["function"][key] for key in ("name", "arguments")] for each in other.get("tool_calls", [])
        ]
        more = [reasoning, calls or None, *map(other.get, _SPOKEN_FIELDS)]
        address = [other.get(key) or None for key in _ADDRESS_FIELDS]
        texts[n] = _spelled([text, more])
        if any(each is not None for each in more + address):
            marks.append((n, json.dumps([text, more, address], sort_keys=True)))
    spelled, definitions = _tools(tools) if tools else ("", None)
    details = (marks, definitions, off, history)
    return Content(plain.roles, texts, spelled, details if any(details) else None)


def _spelled(value: Any) -> str:
    """All that JSON data says. Printed as JSON, a line break in it would become the letter n."""
    if type(value) is dict:
        value = [[key, value[key]] for key in sorted(value)]
    if type(value) is list:
        return " ".join(filter(None, map(_spelled, value)))
    text = "" if value is None else str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()  # a lone surrogate


@lru_cache(maxsize=64)
def _tools(tools: str) -> tuple[str, str]:
    """What they say, and one spelling of their JSON."""
    functions = [tool.get("function") or tool for tool in json.loads(tools)]
    return _spelled(functions), json.dumps(functions, sort_keys=True)


def _paired(chosen: Content, rejected: Content) -> Content:
    sides = (zip(side.roles, side.texts, strict=True) for side in (chosen, rejected))
    same = [one == other for one, other in zip(*sides, strict=False)]
    shared = [*same, False].index(False)
    roles, texts = chosen.roles + rejected.roles[shared:], chosen.texts + rejected.texts[shared:]
    return Content(roles, texts, chosen.tools, (len(chosen.roles), chosen.details, rejected.details), shared)
