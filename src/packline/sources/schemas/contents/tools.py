"""Read tool definitions. Those in another provider's form are put in OpenAI's, which templates expect."""

import re
from collections.abc import Iterator
from typing import Any

from packline.model.conventions.keys import known_keys
from packline.sources.json_parsing import as_json
from packline.sources.schemas.contents.calls import as_list, embedded_json, names_no_function
from packline.sources.schemas.fields import Fields, Unused

_SCHEMA_KEYS = ("parameters", "input_schema", "parameters_json_schema", "parameter_definitions")
_WRAPPERS = ("function_declarations", "tool_spec", "cache_point")  # Gemini's and Bedrock's
_USUAL_KEYS = frozenset(["type", "function", "name", "description", "parameters", "strict"])
# Gemini writes JSON Schema's types in capitals, and Cohere and xLAM write Python's.
_TYPES = {name.upper(): name for name in ("object", "array", "string", "integer", "number", "boolean")}
_TYPES |= {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= dict.fromkeys(["list", "List", "Tuple"], "array") | dict.fromkeys(["dict", "Dict"], "object")


def read_tools(holder: Fields, key: str, *, wrap: bool) -> str | None:
    """Return the definitions under a key as JSON text. With `wrap`, a bare function gets OpenAI's wrapper."""
    tools = []
    for number, (tool, foreign) in enumerate(_unpacked(holder, key), 1):
        function = known_keys(tool.get("function") or tool) if type(tool) is dict else None
        if (
            type(function) is not dict
            or type(function.get("name")) is not str
            or not function["name"].strip()
        ):
            raise names_no_function(f"Tool {number}")
        if foreign:
            tools.append({"type": "function", "function": _translated(foreign)})
            continue
        # The template gets any other key too, but may not print it.
        for name in sorted((tool.keys() | function.keys()) - _USUAL_KEYS):
            path = f"{holder.path_of(key)}.{name if name in tool else f'function.{name}'}"
            holder.reading.set_aside.append(Unused(path, True, is_harmless=True))
        if not tool.get("function"):
            tools.append({"type": "function", "function": function} if wrap else function)
        else:
            tools.append(tool | {"function": function})
    return as_json(tools) if tools else None


def _unpacked(holder: Fields, key: str) -> Iterator[tuple[Any, Fields | None]]:
    """Each definition, with its fields if it is in another provider's form."""
    for number, given in enumerate(as_list(holder.take(key), "The list of tools"), 1):
        tool = known_keys(given := embedded_json(given, f"Tool {number}"))
        if type(tool) is not dict:
            raise names_no_function(f"Tool {number}")
        if name := next(filter(tool.get, _WRAPPERS), None):
            wrapper = holder.open(key, given)
            for each in as_list(wrapper.take(name), f"Tool {number}") if name != "cache_point" else []:
                each = _without_nulls(each) if name == _WRAPPERS[0] else each  # Google's SDK dumps every key
                yield known_keys(each), wrapper.open(name, each) if type(each) is dict else None
        elif not tool.get("function") and (_is_foreign(tool) or "answers" in holder):  # xLAM has `answers`
            yield tool, holder.open(key, given)
        else:
            yield tool, None


def _without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if type(value) is list else value


def _is_foreign(function: dict[str, Any]) -> bool:
    """Whether a bare function is Anthropic's, MCP's or Cohere's, or from OpenAI's Responses."""
    return function.get("type") == "function" or any(function.get(key) for key in _SCHEMA_KEYS[1:])


def _translated(tool: Fields) -> dict[str, Any]:
    tool.take("type")
    function = {key: tool.take(key) for key in ("name", "description") if key in tool}
    if key := tool.first(_SCHEMA_KEYS):
        schema = tool.take(key)
        if type(schema) is dict and schema.keys() == {"json"}:  # Bedrock's wrapper
            schema = embedded_json(schema["json"], f"The schema of {function['name']!r:.60}")
        function["parameters"] = _with_usual_types(_as_schema(schema))
    return function


def _as_schema(schema: Any) -> Any:
    """Put JSON Schema around parameters that are listed by name alone."""
    is_listed = type(schema) is dict and all(type(each) is dict for each in schema.values())
    if not is_listed or "properties" in schema:
        return schema
    properties = {
        name: {key: value for key, value in each.items() if key != "required" or type(value) is not bool}
        for name, each in schema.items()
    }
    required = [name for name, each in schema.items() if each.get("required") is True]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _with_usual_types(schema: Any) -> Any:
    if type(schema) is list:
        return list(map(_with_usual_types, schema))
    if type(schema) is not dict:
        return schema
    usual = dict(schema)
    if type(name := schema.get("type")) is str:
        usual["type"] = _TYPES.get(re.sub(r"\[.*|, (optional|default).*", "", name), name)
    if type(properties := schema.get("properties")) is dict:
        usual["properties"] = {name: _with_usual_types(each) for name, each in properties.items()}
    return usual | {key: _with_usual_types(schema[key]) for key in ("items", "anyOf") if key in schema}
