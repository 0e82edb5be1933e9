"""Read a prompt and its completion as a chat."""

from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected
from packline.model.conventions.keys import PROMPTS, ROLE_AND_CONTENT, known_keys
from packline.model.example import Example, Message
from packline.model.reasons import NO_SCHEMA
from packline.sources.json_parsing import as_json
from packline.sources.schemas.contents.calls import read_calls
from packline.sources.schemas.contents.images import has_column
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.records.chats import (
    chat_example,
    repeats,
    turns_under,
    with_history,
    with_reasoning,
)
from packline.sources.schemas.records.logs import logged_key, logged_reply
from packline.sources.schemas.records.prompts import completion_key, take_prompt
from packline.sources.schemas.shapes import is_call, messages_in, role_of, structure_in
from packline.sources.schemas.switches import with_listed_switches

_MOST_WORDS_OF_A_RESULT = 3


def read_completion(record: Fields) -> Example:
    key = logged_key(record) or completion_key(record) or calls_key(record) or "completion"
    has_printed_prompt = any(messages_in(record.get(name)) for name in PROMPTS if name != "input")
    # A caption's prompt is its image alone. The recipe must name the caption, or a prompt may be lost.
    is_caption = record.is_mapped(key) and has_column(record)
    if not (prompt := take_prompt(record) or [Message("user", "")] * is_caption):
        raise record.missing(f"a prompt before '{key}'")
    if not (record.reading.question or is_caption):
        _require_no_result(record, key)
    completion = logged_reply(record) or _completion(record, key, has_printed_prompt)
    if completion[0].role in ("system", "user") and repeats(prompt, completion):
        prompt = []  # the completion is the whole chat
    prompt = [replace(each, in_prompt=True) if each.role == "assistant" else each for each in prompt]
    messages = with_listed_switches(with_history(prompt + completion, record), record)
    return chat_example(with_reasoning(messages, record), record)


def calls_key(record: Fields) -> str | None:
    """The key of a reply that is only a list of calls, such as xLAM's `answers`."""
    return next((key for key in ("answers", "tool_calls") if _are_calls(structure_in(record.get(key)))), None)


def _are_calls(value: Any) -> bool:
    return type(value) is list and bool(value) and all(map(is_call, value))


def _require_no_result(record: Fields, key: str) -> None:
    """Beside a list of messages, data sets for RL keep the result that a grader looks for, but no reply."""
    value = record.get(key)
    is_short = type(value) in (str, int, float) and len(str(value).split()) <= _MOST_WORDS_OF_A_RESULT
    if key in ("target", "targets") or (key in ("answer", "solution") and is_short):
        path = record.path_of(key)
        problem = (
            f"The chat has no reply, and {path!r}, which is {value!r:.60}, may be only a grader's result."
        )
        raise Rejected(NO_SCHEMA, problem, field=path)


def _completion(record: Fields, key: str, has_printed_prompt: bool) -> list[Message]:
    value = record.get(key)
    if key == calls_key(record) or (record.get("tools") and _are_calls(value)):
        record.values[key] = structure_in(value)
        return [Message("assistant", None, tool_calls=read_calls(record, key, "the reply"))]
    # A reply may itself be JSON, so it is read as a list of messages only if the prompt is one too.
    if has_printed_prompt and (messages := messages_in(value)):
        record.values[key] = messages
    elif type(value) is list and value and not any(type(each) in (dict, list) for each in value):
        path = record.path_of(key)
        problem = f"{path!r} is a list, {as_json(value):.80}, and a reply is one text."
        raise Rejected(NO_SCHEMA, problem, field=path)
    elif type(value) is bool or (type(value) in (dict, list) and value and not _holds_messages(value)):
        record.values[key] = as_json(value)
    turns = turns_under(record, key, "assistant")
    if not turns:
        raise record.missing(f"a reply under '{key}'")
    if type(value) is str and record.get("tool_calls") and type(record.get("tool_calls")) in (str, list):
        turns[0] = replace(turns[0], tool_calls=read_calls(record, "tool_calls", "the reply") or None)
    return turns


def _holds_messages(value: Any) -> bool:
    """Whether an answer is one or more messages, and not data such as {"name": "Ann", "role": "nurse"}."""
    items = [known_keys(each) for each in (value if type(value) is list else [value])]
    return any(
        role_of(each) or (type(each) is dict and any(each.keys() >= set(keys) for keys in ROLE_AND_CONTENT))
        for each in items
    )
