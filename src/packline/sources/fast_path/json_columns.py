"""Parse lines of JSON with a typed decoder, which checks each line's keys and types as it goes."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from packline.errors import is_unicode
from packline.sources.fast_path.plan import PLAIN_ROLES, KeyPlan, PlainColumns
from packline.sources.files.chunks import JsonChunk
from packline.sources.limits import MAX_RECORD_BYTES

# The types allowed under a key that is not a body. Deeper values go to the slow path, which checks depth.
_Scalar = str | int | float | bool | None
_Flat = _Scalar | list[_Scalar] | dict[str, _Scalar]
_Shallow = _Scalar | list[_Flat] | dict[str, _Flat]

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # msgspec refuses field names with these characters


def json_columns(chunk: JsonChunk, plan: KeyPlan) -> PlainColumns | None:
    if any(_NEEDS_ESCAPE.search(key) or not is_unicode(key) for key in plan.keys):
        return None
    decode, lines, records = _decoder(plan), [], []
    for number, line in enumerate(chunk.lines):
        if isinstance(line, bytes) and len(line) <= MAX_RECORD_BYTES:
            try:
                records.append(decode(line))
                lines.append(number)
            except (ValueError, msgspec.MsgspecError):
                continue

    def values(key: str) -> list[Any]:
        return list(map(attrgetter(f"key{plan.keys.index(key)}"), records))

    def values_or_nulls(key: str) -> list[Any]:
        return [None if each is msgspec.UNSET else each for each in values(key)]

    bodies, counts = list(map(values, plan.bodies)), []
    if plan.form == "chat":
        messages, counts = list(chain.from_iterable(bodies[0])), list(map(len, bodies[0]))
        bodies = [[each.role for each in messages], [each.content for each in messages]]
    return PlainColumns(
        np.array(lines, np.int64),
        np.ones(len(lines), np.bool_),
        [pa.array(each, pa.string()) for each in bodies],
        np.array(counts, np.int64),
        values_or_nulls(plan.id) if plan.id else [],
        list(map(values, plan.split_keys)),
        values_or_nulls,
    )


@lru_cache(16)
def _decoder(plan: KeyPlan) -> Callable[[bytes], Any]:
    def struct(fields: list[Any]) -> Any:
        return msgspec.defstruct("Plain", fields, forbid_unknown_fields=True, gc=False, kw_only=True)

    role, content = (msgspec.field(name=key) for key in plan.message_keys)
    message = struct([("role", Literal[tuple(PLAIN_ROLES)], role), ("content", str, content)])
    fields = []
    for number, key in enumerate(plan.keys):
        if key in plan.bodies:
            kind, field = list[message] if plan.form == "chat" else str, msgspec.field(name=key)  # type: ignore[valid-type]
        else:
            kind = None if key in plan.nulls else _Shallow  # type: ignore[assignment]
            field = msgspec.field(name=key, default=msgspec.UNSET)
        fields.append((f"key{number}", kind, field))
    return msgspec.json.Decoder(struct(fields)).decode
