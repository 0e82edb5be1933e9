"""Read tool definitions and calls. JSON in a string means the same as the value itself."""

import json
from typing import Any

from packline.errors import Rejected
from packline.model.example import ToolCall
from packline.model.keys import ARGUMENTS, known_keys
from packline.sources.json_parsing import as_json, deeper_than, parse_json
from packline.sources.limits import too_deep

MAX_DEPTH = 32  # templates walk this data with recursive macros

_OTHER_CALL_KEYS = {"id", "call_id", "index", "type", "function", "name"}


def read_tools(tools: Any, *, wrap: bool) -> str | None:
    """Return the tool definitions as JSON text. With `wrap`, a bare function is put in OpenAI's form."""
    tools = _as_list(tools, "The list of tools")
    for number, tool in enumerate(tools):
        tools[number] = tool = _with_known_keys(embedded_json(tool, f"Tool {number + 1}"))
        function = _function_of(tool, f"Tool {number + 1}")
        if wrap and function is tool:
            tools[number] = {"type": "function", "function": tool}
    return as_json(tools) if tools else None


def read_calls(calls: Any, place: str) -> list[ToolCall]:
    return [_read_call(call, f"A call in {place}") for call in _as_list(calls, f"The call in {place}")]


def _read_call(call: Any, what: str) -> ToolCall:
    call = _with_known_keys(embedded_json(call, what))
    function = _function_of(call, what)
    given = {key: value for key, value in (call | function).items() if value not in (None, "")}
    key = next((key for key in ARGUMENTS if key in given), None)
    if key is None and (other := sorted(given.keys() - _OTHER_CALL_KEYS)):
        raise _bad(f"{what} has {other[0]!r:.40}, but no 'arguments'. Put them under that key.")
    arguments = embedded_json(given[key], f"{what} has arguments whose text") if key else {}
    if type(arguments) is not dict:
        raise _bad(f"{what} has the arguments {arguments!r:.60}. Make them a JSON object.")

    def without_arguments(part: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in part.items() if value is not None and name not in ARGUMENTS}

    if function is call:
        call, function = {"id": call.get("id")}, {"name": call["name"]}
    written = without_arguments(call) | {
        "type": call.get("type") or "function",
        "function": without_arguments(function),
    }
    name, call_id = function["name"], call["id"] if type(call.get("id")) is str else None
    usual = ([("id", call_id)] if call_id is not None else []) + [
        ("type", "function"),
        ("function", {"name": name}),
    ]
    return ToolCall(name, arguments, call_id, None if list(written.items()) == usual else written)


def _with_known_keys(holder: Any) -> Any:
    """Normalize the keys of a tool or call and of its function. Parameters and arguments are left alone."""
    holder = known_keys(holder)
    has_function = type(holder) is dict and "function" in holder
    return holder | {"function": known_keys(holder["function"])} if has_function else holder


def _function_of(holder: Any, what: str) -> dict[str, Any]:
    function = holder.get("function") or holder if type(holder) is dict else None
    if type(function) is not dict or type(function.get("name")) is not str or not function["name"].strip():
        raise _bad(
            f'{what} names no function. Write it as {{"type": "function", "function": {{"name": …}}}}.'
        )
    return function


def _as_list(value: Any, what: str) -> list[Any]:
    value = embedded_json(value, what)
    return list(value) if type(value) is list else [] if value is None else [value]


def embedded_json(value: Any, what: str) -> Any:
    if type(value) is str:
        try:
            value = parse_json(value)
        except json.JSONDecodeError as error:
            raise _bad(
                f"{what} is not valid JSON ({error.msg} at character {error.pos + 1}). Fix it."
            ) from None
    if deeper_than(value, MAX_DEPTH):
        raise too_deep(what, MAX_DEPTH)
    return value


def _bad(message: str) -> Rejected:
    return Rejected("bad_tool_data", message)
