"""Find a record's prompt, completion and history under their usual names, Alpaca's among them."""

import ast
import json
import re
from typing import Any

from packline.errors import Rejected
from packline.sources.chats import as_text, missing, repeats, turns_under
from packline.sources.jsonl import MAX_DEPTH, deeper_than, parse_leniently
from packline.sources.keys import COMPLETIONS, PROMPTS, Record, keys_of
from packline.sources.messages import NO_SCHEMA, unsupported

_LEADS = tuple(name for name in PROMPTS if name != "input")  # which may follow any of these
_LIST = re.compile(r"\s*\[\s*[\[({\]]")
_LONGEST_REPR = 1 << 20  # Python's parser takes hundreds of bytes for each one


def listed(value: Any, key: str) -> Any:
    """A table may hold a list in a string: as JSON, or as Python prints it, which pandas leaves in a CSV."""
    if type(value) is not str or not _LIST.match(value):
        return value
    try:
        found = parse_leniently(value)
    except json.JSONDecodeError as error:
        try:
            found = json.loads(json.dumps(ast.literal_eval(value.strip()[:_LONGEST_REPR])))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            problem = f"{error.msg} at character {error.pos + 1}"
            raise Rejected(
                "broken_json", f"The text under '{key}' is not valid JSON ({problem}). Fix it."
            ) from None
    if deeper_than(found, MAX_DEPTH):
        raise Rejected("too_deep", f"'{key}' is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    return found


def completion_key(record: Record) -> str:
    if record.get("output") and record.get("instruction") and not record.get("completion"):
        return "output"
    return _one_of(COMPLETIONS, record, "completion") or "completion"


def prompt_of(record: Record) -> list[Any]:
    """The messages that a completion or a pair follows. `prompt` may only repeat some of a longer list."""
    if record.get("messages"):
        messages = turns_under(record, "messages", "user")
        if record.get("prompt") and not repeats(turns_under(record, "prompt", "user"), messages):
            raise unsupported("both 'messages' and another 'prompt'")
        return messages
    # Beside all of Alpaca's keys, `prompt` is those in some template.
    is_alpaca = record.get("instruction") and completion_key(record) == "output"
    key = "instruction" if is_alpaca else _one_of(_LEADS, record, "prompt")
    if key is None or (record[key] == "" and record.get("input")):
        return [] if record.get("input") in (None, "") else turns_under(record, "input", "user")
    sequels = ["input"] if key == "prompt" else ["input", "context"]
    more = next((name for name in sequels if record.get(name) not in (None, "", [])), None)
    if more is None:
        return turns_under(record, key, "user")
    start, rest = as_text(record[key]), as_text(record[more])
    if key == "prompt" and (type(start) is not str or type(rest) is not str or rest in start):
        return turns_under(record, key, "user")
    if type(start) is not str or type(rest) is not str:
        raise missing(f"strings under '{key}' and '{more}'", record)
    return [{"role": "user", "content": f"{start}\n{rest}"}]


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
    """The name that the record uses. Ours outweighs the rest. To pick among those would be a guess."""
    present = [name for name in names if record.get(name) is not None]
    filled = [name for name in present if record[name] != ""] or present
    rivals = [name for name in filled if record[name] != record[filled[0]]]
    if rivals and filled[0] != field:
        raise Rejected(
            NO_SCHEMA, f"Either '{filled[0]}' or '{rivals[0]}' could be the {field}, among {keys_of(record)}."
        )
    return next(iter(filled), None)
