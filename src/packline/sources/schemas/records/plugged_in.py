"""Run a plugin's schema, and check its examples by the same rules as packline's own schemas."""

import json
import math
from typing import Any

import msgspec
import numpy as np

from packline.errors import Rejected
from packline.model.conventions.keys import Record, key_in, usual_name
from packline.model.example import ROLES, Example
from packline.model.reasons import UNKNOWN_ROLE, is_reject
from packline.plugin_registry import described_fault
from packline.sources.schemas.base import Schema
from packline.sources.schemas.contents.tools import read_tools
from packline.sources.schemas.fields import Fields, Reading
from packline.sources.schemas.records.chats import check_chat
from packline.sources.schemas.records.pairs import paired
from packline.sources.schemas.records.texts import checked_text


def read_with_plugin(name: str, schema: Schema, record: Record, fields: Fields) -> Example:
    for key in list(fields.values) if schema.fields is None else map(usual_name, schema.fields):
        fields.take(key_in(fields.values, key) or key)
    try:
        made = schema.read(record)
        if not isinstance(made, Example):
            raise TypeError(f"it returned a {type(made).__name__}, not an Example")
        example = msgspec.convert(
            msgspec.to_builtins(made, enc_hook=_from_numpy), Example
        )  # checks the type of every field
        if example.label is not None and not math.isfinite(example.label):
            raise ValueError(f"its label is {example.label}")
        if example.tools is not None:
            tools = read_tools(Fields({"tools": example.tools}, Reading()), "tools", wrap=False)
            example = msgspec.structs.replace(example, tools=tools)
        for message in (message for side in example.sides for message in side if message.images):
            places = [image.part for image in message.images or ()]
            if not message.role or places != [
                n for n, text in enumerate(message.parts or []) if n in places and not text
            ]:
                raise ValueError(
                    "each image needs an empty text of its own among the parts of a chat's message"
                )
        if example.variables is not None and type(json.loads(example.variables)) is not dict:
            raise ValueError("its variables are not a JSON object")
    except Rejected as error:
        if is_reject(error.reason):
            raise
        raise Rejected(
            "schema_failed", f"The schema {name} gave the reason {error.reason}, which packline reserves."
        ) from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # a plugin can fail in any way that Python can
        problem = f"The schema {name} raised {described_fault(error, schema)}."
        raise Rejected("schema_failed", problem, "Fix the record, or the plugin.") from None

    if example.roles == ("",) and not example.dispreferred:
        return checked_text(example)
    for side in example.sides:
        if unknown := [message.role for message in side if message.role not in ROLES]:
            problem = f"The schema {name} gave the role {unknown[0]!r:.60}."
            raise Rejected(UNKNOWN_ROLE, problem, f"Use one of: {', '.join(ROLES)}.")
        check_chat(side, needs_reply=fields.reading.task != "rl")
    return paired(example, example.dispreferred) if example.dispreferred else example


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, np.generic):
        raise TypeError(f"its example holds a {type(value).__name__}, which JSON can't")
    return value.item()
