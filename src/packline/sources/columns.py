"""Apply a source's `columns`: put the user's columns under packline's own names."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from packline.errors import Rejected
from packline.model.conventions import keys
from packline.model.conventions.keys import (
    JOINABLE_FIELDS,
    MAPPABLE_FIELDS,
    OPTIONAL_FIELDS,
    SPLIT_COLUMN,
    Record,
    is_missing,
    key_in,
    keys_of,
    step_in,
    usual_name,
    value_at,
)
from packline.model.reasons import NO_SCHEMA
from packline.sources.json_parsing import as_json
from packline.sources.schemas.fields import Unused
from packline.sources.schemas.shapes import (
    ends_on_reply,
    holds_parts,
    is_chat,
    messages_in,
    role_of,
    structure_in,
)

Columns = dict[str, str | list[str] | None]  # each of packline's fields with its columns, or None to omit it

_NOT_CONTENT = ("id", SPLIT_COLUMN)
_SIDES = (*keys.CHOSEN, *keys.DISPREFERRED)


class Mapped(NamedTuple):
    record: Record  # what the schema reads
    paths: dict[str, str]  # the column that each mapped field came from
    set_aside: list[Unused]  # the fields that the mapping outweighs, and the rest of any that it reaches into


def named_for(columns: Columns, field: str) -> list[str]:
    given = columns.get(field)
    return [given] if isinstance(given, str) else given or []


def all_named(columns: Columns) -> list[str]:
    return [column for field in columns for column in named_for(columns, field)]


def opened(record: Record, named: Iterable[str]) -> Record:
    """The record, with any JSON text that one of these columns reaches into parsed."""
    outer = [key_in(record, name.partition(".")[0]) for name in named if "." in name and name not in record]
    return record | {key: structure_in(record[key]) for key in outer if key} if outer else record


def mapped(record: Record, columns: Columns) -> Mapped:
    if not columns:
        return Mapped(record, {}, [])
    record = opened(record, all_named(columns))

    paths = {
        field: named[0]
        for field in columns
        if field not in _NOT_CONTENT and (named := named_for(columns, field))
    }
    fields = {field: _value_for(record, field, named_for(columns, field)) for field in paths}
    rest = record
    for column in (column for field in paths for column in named_for(columns, field)):
        rest = _without(rest, column)

    outweighed = {name for field in columns for name in MAPPABLE_FIELDS[field]} - {"id"}
    # Naming a field's column says that its other candidates are not wanted. A prompt's may be a part of it.
    unwanted = {name for field in columns if field in OPTIONAL_FIELDS for name in MAPPABLE_FIELDS[field]}
    if not columns.keys().isdisjoint(["completion", "messages", "chosen", "rejected"]):
        unwanted |= {*keys.COMPLETIONS, *_SIDES}
    # Nothing is added to a mapped prompt, unless it is an Alpaca instruction, which `input` follows.
    is_alpaca = "prompt" in fields and list(map(usual_name, named_for(columns, "prompt"))) == ["instruction"]
    if is_alpaca or fields.keys() >= {"prompt", "input"}:
        fields["instruction"], paths["instruction"] = fields.pop("prompt"), paths.pop("prompt")
        outweighed -= set() if "input" in columns else set(keys.INPUTS)
    names = {key: usual_name(key) for key in rest}
    # If one side of a pair is mapped to `messages`, the other side is left out.
    sides = {"chosen", "rejected"}
    if "messages" in fields and sides.isdisjoint(columns) and not sides <= set(names.values()):
        outweighed |= set(_SIDES)

    kept, set_aside = {}, []
    for key, name in names.items():
        # A chat that ends with a reply would be trained instead of the mapped completion.
        is_rival = name in keys.MESSAGES and "completion" in fields and ends_on_reply(structure_in(rest[key]))
        if name not in outweighed and not is_rival and rest[key] is record[key]:
            kept[key] = rest[key]
        elif not is_missing(rest[key]):
            set_aside.append(Unused(key, rest[key], is_harmless=name in unwanted))
    return Mapped(kept | fields, paths, set_aside)


def _value_for(record: Record, field: str, columns: list[str]) -> Any:
    found = {column: value_at(record, column) for column in columns}
    values = {column: value for column, value in found.items() if not is_missing(value)}
    if not values and field not in OPTIONAL_FIELDS:
        is_absent = found[columns[0]] is keys.ABSENT
        what = f"the record has {keys_of(record)}" if is_absent else "it is null"
        raise Rejected(NO_SCHEMA, f"Expected a value under {columns[0]!r}, but {what}.", field=columns[0])
    if field == "images" and len(columns) > 1:
        lists = (
            each if type(each) is list else [each] for each in map(structure_in, values.values()) if each
        )
        return [image for each in lists for image in each]
    if len(columns) == 1:
        value = values.get(columns[0])
        is_data = type(value) in (list, dict) and not _holds_messages(value)
        is_text = field in JOINABLE_FIELDS and field not in ("completion", "chosen", "rejected")
        return _printed(value) if is_text and is_data else value
    for column, value in values.items():
        if _holds_messages(messages_in(value) or value):
            raise Rejected(
                NO_SCHEMA, f"{column!r} holds messages, and only texts can be joined.", field=column
            )
    return "\n\n".join(filter(None, map(_printed, values.values())))


def _holds_messages(value: Any) -> bool:
    """Whether a value is a chat, a message, or a message's parts."""
    items = value if type(value) is list else [value]
    return holds_parts(value) or is_chat(value) or any(map(role_of, items))


def _printed(value: Any) -> str:
    """A column as text. A list of texts gets a line for each, and any other structure is printed as JSON."""
    if type(value) is list and all(type(each) in (str, int, float) for each in value):
        return "\n".join(map(_printed, value))
    return value if type(value) is str else as_json(value)


def _without(holder: Any, column: str) -> Any:
    """A copy of an object or a list without the value at this column. Only what changes is copied."""
    if (key := step_in(holder, column)) is not None:
        changed = holder.copy()
        if type(holder) is list:
            changed[key] = None
        else:
            del changed[key]
        return changed
    outer, dot, inner = column.partition(".")
    if not dot or (key := step_in(holder, outer)) is None:
        return holder
    if (rest := _without(holder[key], inner)) is holder[key]:
        return holder
    changed = holder.copy()
    changed[key] = rest or None
    return changed
