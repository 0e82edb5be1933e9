"""The fast path for records that are plainly a chat or a text, as nearly all are.

A typed decoder parses and checks such a line in one step. It is made for the keys of a sample record, and
refuses whatever `RecordReader` might treat in any other way. So it never rejects a record: it passes it on.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from packline.errors import Rejected
from packline.model import keys
from packline.model.samples import Kind
from packline.sources.files.base import MAX_RECORD_BYTES, Line
from packline.sources.json_parsing import parse_line
from packline.sources.rules import Rules
from packline.sources.schemas.chats import UNSUPPORTED
from packline.sources.schemas.messages import MAX_MESSAGES
from packline.sources.split_names import NOT_HELD_OUT, SPLIT_COLUMN

_MOST_KEYS = 64
_MEANINGFUL = keys.KNOWN.union(UNSUPPORTED)

# Under a key that means nothing to packline. Anything deeper has its depth checked on the usual path.
_Scalar = str | int | float | bool | None
_Flat = _Scalar | list[_Scalar] | dict[str, _Scalar]
_Shallow = _Scalar | list[_Flat] | dict[str, _Flat]
_NotHeldOut = Annotated[str, msgspec.Meta(pattern=NOT_HELD_OUT)] | int | None


class _Message(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["user", "assistant", "system", "developer", "tool"]
    content: str


class _ShareGptMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["human", "gpt", "system", "user", "assistant"] = msgspec.field(name="from")
    content: str = msgspec.field(name="value")


class Plain(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    body: Any  # its messages, with roles as the record spells them, or its text
    id: str | int | None = None


def read_plain(lines: Sequence[Line], rules: Rules) -> tuple[Kind, list[Plain | None]]:
    """What the plain records are, and for each line its record, or None if it needs the usual path."""
    form = _form_of(lines[0], rules) if lines else None
    if form is None:
        return Kind.CHAT, [None] * len(lines)
    kind, decode = form
    records: list[Plain | None] = []
    for line in lines:
        try:
            record = decode(line)
        except (ValueError, TypeError, msgspec.MsgspecError):
            records.append(None)
            continue
        body = record.body
        is_whole = not body.isspace() if type(body) is str else body[-1].role in ("assistant", "gpt")
        records.append(record if is_whole and len(line) <= MAX_RECORD_BYTES else None)
    return kind, records


def _form_of(line: Line, rules: Rules) -> tuple[Kind, Callable[[Any], Plain]] | None:
    if rules != Rules(schema=rules.schema) or not isinstance(line, bytes):
        return None
    try:
        sample = parse_line(line) or {}
    except Rejected:
        return None
    if len(sample) > _MOST_KEYS or not all(key.isidentifier() for key in sample):
        return None
    if type(sample.get("text")) is str and rules.schema in (None, "text"):
        return Kind.TEXT, _decoder(tuple(sample), "text", None)
    for key in keys.MESSAGES:
        if type(found := sample.get(key)) is list and rules.schema in (None, "messages", "sharegpt"):
            is_sharegpt = found and type(found[0]) is dict and "from" in found[0]
            return Kind.CHAT, _decoder(tuple(sample), key, _ShareGptMessage if is_sharegpt else _Message)
    return None


@lru_cache(16)
def _decoder(names: tuple[str, ...], body_key: str, message: Any) -> Callable[[Any], Plain]:
    body: Any = Annotated[str, msgspec.Meta(min_length=1)]
    if message:
        body = Annotated[list[message], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    others = [
        (f"other_{n}", _harmless_under(keys.folded(name)), msgspec.field(default=None, name=name))
        for n, name in enumerate(names)
        if name not in (body_key, "id")
    ]
    fields: list[Any] = [("body", body, msgspec.field(name=body_key)), *others]
    record: Any = msgspec.defstruct("Record", fields, bases=(Plain,))
    return msgspec.json.Decoder(record).decode


def _harmless_under(key: str) -> Any:
    """A key that could change what the record means must be null, which counts as missing."""
    if key == SPLIT_COLUMN:
        return _NotHeldOut
    return None if key in _MEANINGFUL else _Shallow
