"""Recognize what a value holds before it is read: messages, calls, tools, or any of those in a string."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from packline.errors import Rejected
from packline.model.conventions.keys import ARGUMENTS, COMPLETIONS, PROMPTS, ROLE_ALIASES, known_keys
from packline.model.example import ROLES
from packline.model.reasons import BROKEN_JSON
from packline.model.values.json_values import deeper_than
from packline.sources.json_parsing import MAX_DEPTH, parse_json
from packline.sources.limits import too_deep

ROLE_NAMED = {role: role for role in ROLES} | ROLE_ALIASES
# The items of OpenAI's Responses that have a type in place of a role.
ROLE_OF_ITEM = {
    **dict.fromkeys(["reasoning", "function_call", "custom_tool_call"], "assistant"),
    **dict.fromkeys(["function_call_output", "custom_tool_call_output"], "tool"),
}
_ANSWERS = (*COMPLETIONS, "bot", "gpt")

_LIST = re.compile(r"\s*\[\s*[\[({\]]")
_STRUCTURE = re.compile(r"\s*[\[{]")
_LONGEST_REPR = 1 << 20  # Python's parser needs hundreds of bytes of memory for each character


def role_key(message: dict[str, Any]) -> str | None:
    """The key that holds a message's role. A step of ATIF has `source` and `message`."""
    names = ("role", "from", "source") if "message" in message else ("role", "from")
    return next((name for name in names if message.get(name) is not None), None)


def role_of(message: Any) -> str | None:
    if type(message := known_keys(message)) is not dict:
        return None
    if key := role_key(message):
        return ROLE_NAMED.get(message[key].strip().lower()) if type(message[key]) is str else None
    if type(message.get("parts")) is list:  # Gemini lets a user's turn go without a role
        return "user"
    return ROLE_OF_ITEM.get(message["type"]) if type(message.get("type")) is str else None


def exchange_keys(item: Any) -> tuple[str, str] | None:
    """The two keys of an item that holds a question and its answer, as in {"user": …, "bot": …}."""
    if type(item := known_keys(item)) is not dict or role_key(item):
        return None
    asked, answered = (
        next((name for name in names if type(item.get(name)) is str), None) for names in (PROMPTS, _ANSWERS)
    )
    return (asked, answered) if asked and answered else None


def is_chat(value: Any) -> bool:
    return type(value) is list and bool(value) and all(role_of(each) or exchange_keys(each) for each in value)


def ends_on_reply(messages: Any) -> bool:
    if type(messages) is not list or not messages:
        return False
    return role_of(messages[-1]) == "assistant" or bool(exchange_keys(messages[-1]))


def holds_parts(value: Any) -> bool:
    """Whether a value is a message's content in parts, or Gemini's object around such parts."""
    if type(value) is dict:
        return type(value.get("parts")) is list
    return type(value) is list and any(
        type(each) is dict and "text" in each and each.keys() <= {"type", "text", "cache_control"}
        for each in value
    )


def is_call(value: Any) -> bool:
    function = _function_in(value)
    return "description" not in function and any(key in function for key in ARGUMENTS[:4])


def is_tool(value: Any) -> bool:
    function = _function_in(value)
    return "description" in function and ("parameters" in function or "input_schema" in function)


def _function_in(value: Any) -> dict[str, Any]:
    function = known_keys(value.get("function") or value) if type(value) is dict else None
    return function if type(function) is dict and type(function.get("name")) is str else {}


def listed(value: Any, key: str) -> Any:
    """If the value is a string that holds a list of lists or objects, parse it. Raises if it is broken."""
    return _parsed(value, key) if type(value) is str and _LIST.match(value) else value


def structure_in(value: Any) -> Any:
    """The list or object that a string holds, as in a CSV cell. Any other value is returned unchanged."""
    if type(value) is str and _STRUCTURE.match(value) and value.rstrip()[-1] in "]}":
        with suppress(Rejected):
            return _parsed(value, "")
    return value


def messages_in(value: Any) -> list[Any] | None:
    """Parse a string that holds only a list of messages. Returns None for any other value."""
    found = structure_in(value) if type(value) is str and _LIST.match(value) else None
    return found if type(found) is list and found and all(map(role_of, found)) else None


def _parsed(text: str, key: str) -> Any:
    """Parse JSON, or the repr that pandas writes."""
    try:
        found = parse_json(text)
    except json.JSONDecodeError as error:
        try:
            printed = text.strip()[:_LONGEST_REPR].replace("}\n {", "}, {")  # NumPy prints no commas
            found = json.loads(json.dumps(ast.literal_eval(printed)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            problem = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
            raise Rejected(
                BROKEN_JSON, f"The text under '{key}' is not valid JSON ({problem}).", "Fix it.", field=key
            ) from None
    if deeper_than(found, MAX_DEPTH):
        raise too_deep(f"'{key}'", MAX_DEPTH)
    return found
