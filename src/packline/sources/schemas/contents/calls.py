"""Read tool calls. JSON in a string means the same as the value itself."""

import json
from typing import Any

from packline.errors import Rejected
from packline.model.conventions.keys import ARGUMENTS
from packline.model.example import MAX_TOOL_DEPTH, ToolCall
from packline.model.reasons import BAD_TOOL_DATA
from packline.model.values.json_values import deeper_than
from packline.sources.json_parsing import parse_json
from packline.sources.limits import too_deep
from packline.sources.schemas.fields import Fields

_IDS = ("call_id", "tool_call_id", "tool_use_id", "id")
_NEVER_ARGUMENTS = {*_IDS, "index", "status", "extra"}


def read_calls(holder: Fields, key: str, place: str) -> list[ToolCall]:
    calls, what = [], f"A call in {place}"
    for given in as_list(holder.take(key), f"The call in {place}"):
        if type(given) is not dict and type(given := embedded_json(given, what)) is not dict:
            raise names_no_function(what)
        calls.append(read_call(holder.open(key, given), what))
    return calls


def read_call(call: Fields, what: str) -> ToolCall:
    function = call.open("function") if type(call.get("function")) is dict else call
    name = function.take(function.first(("name", "function_name")) or "name")
    if type(name) is not str or not name.strip():
        raise names_no_function(what)
    call.take("type")
    call_id = call.take("id" if function is not call else call.first(_IDS) or "id")
    call_id, arguments = call_id if type(call_id) is str else None, _arguments(call, function, what)
    if function is call:
        return ToolCall(name, arguments, call_id)

    def without_arguments(part: Fields) -> dict[str, Any]:
        return {key: value for key, value in part.values.items() if key not in ARGUMENTS}

    written = without_arguments(call) | {
        "type": call.get("type") or "function",
        "function": without_arguments(function),
    }
    usual = ([("id", call_id)] if call_id is not None else []) + [
        ("type", "function"),
        ("function", {"name": name}),
    ]
    return ToolCall(name, arguments, call_id, None if list(written.items()) == usual else written)


def _arguments(call: Fields, function: Fields, what: str) -> dict[str, Any]:
    found = [(holder, key) for key in ARGUMENTS for holder in (function, call) if key in holder]
    holder, key = next(((holder, key) for holder, key in found if holder.take(key) != ""), (None, ""))
    if holder is None:
        rest = {name for name, value in (call.rest() | function.rest()).items() if value != ""}
        if other := sorted(rest - _NEVER_ARGUMENTS):
            raise bad_tool_data(f"{what} has {other[0]!r:.40}, but no 'arguments'. Put them under that key.")
        return {}
    arguments = embedded_json(holder.get(key), f"{what} has arguments whose text")
    if type(arguments) is str and arguments.lstrip().startswith("{"):  # JSON text that was encoded again
        arguments = embedded_json(arguments, f"{what} has arguments whose text")
    if type(arguments) is not dict:
        raise bad_tool_data(f"{what} has the arguments {arguments!r:.60}. Make them a JSON object.")
    return arguments


def as_list(value: Any, what: str) -> list[Any]:
    value = embedded_json(value, what)
    return list(value) if type(value) is list else [] if value is None else [value]


def embedded_json(value: Any, what: str) -> Any:
    if type(value) is str:
        try:
            value = parse_json(value)
        except json.JSONDecodeError as error:
            raise bad_tool_data(
                f"{what} is not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1}). "
                "Fix it."
            ) from None
    if deeper_than(value, MAX_TOOL_DEPTH):
        raise too_deep(what, MAX_TOOL_DEPTH)
    return value


def names_no_function(what: str) -> Rejected:
    return bad_tool_data(
        f'{what} names no function. Write it as {{"type": "function", "function": {{"name": …}}}}.'
    )


def bad_tool_data(message: str) -> Rejected:
    return Rejected(BAD_TOOL_DATA, message)
