"""Find a record's prompt, completion and history under their usual names, including Alpaca's."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from packline.errors import Rejected
from packline.model.keys import COMPLETIONS, INPUTS, INSTRUCTIONS, PROMPTS, Record, keys_of
from packline.model.reasons import BROKEN_JSON, NO_SCHEMA
from packline.sources.json_parsing import MAX_DEPTH, deeper_than, parse_json
from packline.sources.limits import too_deep
from packline.sources.schemas.base import missing
from packline.sources.schemas.chats import as_text, repeats, turns_under
from packline.sources.schemas.messages import role_of, unsupported

_LIST = re.compile(r"\s*\[\s*[\[({\]]")
_LONGEST_REPR = 1 << 20  # Python's parser needs hundreds of bytes of memory for each character


def listed(value: Any, key: str) -> Any:
    """If the value is a string that holds a list, parse it: as JSON, or as the repr that pandas writes."""
    if type(value) is not str or not _LIST.match(value):
        return value
    try:
        found = parse_json(value)
    except json.JSONDecodeError as error:
        try:
            printed = value.strip()[:_LONGEST_REPR].replace("}\n {", "}, {")  # NumPy prints no commas
            found = json.loads(json.dumps(ast.literal_eval(printed)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            problem = f"{error.msg} at character {error.pos + 1}"
            raise Rejected(
                BROKEN_JSON, f"The text under '{key}' is not valid JSON ({problem}).", "Fix it.", field=key
            ) from None
    if deeper_than(found, MAX_DEPTH):
        raise too_deep(f"'{key}'", MAX_DEPTH)
    return found


def messages_in(value: Any) -> list[Any] | None:
    """Parse a string that holds only a list of messages. Returns None for any other value."""
    if type(value) is str and _LIST.match(value):
        with suppress(Rejected):
            if all(map(role_of, found := listed(value, ""))):
                return list(found) or None
    return None


def completion_key(record: Record) -> str:
    if record.get("output") and record.get("instruction") and not record.get("completion"):
        return "output"
    return _one_of(COMPLETIONS, record, "completion") or "completion"


def prompt_of(record: Record) -> list[Any]:
    """The messages before a completion or a pair's sides. If `messages` is set, `prompt` must repeat them."""
    if record.get("messages"):
        messages = turns_under(record, "messages", "user")
        if record.get("prompt") and not repeats(turns_under(record, "prompt", "user"), messages):
            raise unsupported("both 'messages' and another 'prompt'")
        return messages
    # In a record with all of Alpaca's keys, `prompt` only repeats them inside some template.
    is_alpaca = record.get("instruction") and completion_key(record) == "output"
    has_lead = any(record.get(name) not in (None, "") for name in INSTRUCTIONS)
    names = tuple(name for name in PROMPTS if name != "input" or not (has_lead or record.get(name) == ""))
    if (key := "instruction" if is_alpaca else _one_of(names, record, "prompt")) is None:
        return []
    start = as_text(record[key])
    more = {
        name: as_text(record[name])
        for name in INPUTS
        if name != key and record.get(name) not in (None, "", [])
    }
    if key == "prompt":  # `input` is added after `prompt`, unless the prompt already contains it
        rest = more.get("input")
        more = {"input": rest} if type(start) is type(rest) is str and rest not in start else {}
    if not more:
        return messages_in(start) or turns_under(record, key, "user")
    if any(type(each) is not str for each in (start, *more.values())):
        raise missing(f"strings under '{key}' and '{next(iter(more))}'", record)
    return [{"role": "user", "content": "\n".join([start, *more.values()])}]


def history_of(record: Record) -> list[Any]:
    """Alpaca's earlier exchanges, as messages."""
    history = listed(record.get("history"), "history") or []
    if type(history) is not list:
        raise missing("a list of [prompt, reply] pairs under 'history'", record)
    messages = []
    for each in history:
        if type(each) is list and len(each) == 2:
            messages += [{"role": "user", "content": each[0]}, {"role": "assistant", "content": each[1]}]
        else:
            messages.append(each)
    return messages


def _one_of(names: tuple[str, ...], record: Record, field: str) -> str | None:
    """Find the key that holds a field. packline's own name wins. Two aliases that disagree are rejected."""
    present = [name for name in names if record.get(name) is not None]
    filled = [name for name in present if record[name] != ""] or present
    rivals = [name for name in filled if record[name] != record[filled[0]]]
    if rivals and filled[0] != field:
        raise Rejected(
            NO_SCHEMA, f"Either '{filled[0]}' or '{rivals[0]}' could be the {field}, among {keys_of(record)}."
        )
    return next(iter(filled), None)
