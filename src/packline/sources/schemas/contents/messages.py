"""Read a list of messages. Each item is read by its own shape, so no format needs to be named."""

import json
import re
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected
from packline.model.conventions.keys import (
    CALLING_ROLES,
    CALLS,
    REASONING,
    STOP_REASONS,
    SYSTEMS,
    TOOL_TEXTS,
    keys_of,
)
from packline.model.example import ROLES, Message, ToolCall
from packline.model.reasons import BAD_CONTENT, CUT_OFF, NO_SCHEMA, TOO_LARGE, UNKNOWN_ROLE
from packline.sources.schemas.base import A_TRANSFORM, unsupported
from packline.sources.schemas.contents.calls import (
    bad_tool_data,
    embedded_json,
    read_call,
    read_calls,
)
from packline.sources.schemas.contents.images import placed, take_column
from packline.sources.schemas.contents.parts import Content, looks_like_parts, read_parts, read_result
from packline.sources.schemas.contents.usual_messages import usual_message
from packline.sources.schemas.fields import Fields, Reading
from packline.sources.schemas.shapes import exchange_keys, role_key, role_of
from packline.sources.schemas.switches import take_switch

MAX_MESSAGES = 100_000

_CONTENTS = ("content", "value", "message", "text", "refusal")
_ADDRESS_KEYS = ("name", "tool_call_id")
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)
_CUT_OFF = ("length", "max_tokens", "incomplete", "content_filter", "content_filtered", "safety")


class _Piece(Enum):
    """Some formats spread one reply over several items."""

    WHOLE = auto()
    REASONING = auto()  # belongs to the reply that follows
    CALL = auto()  # belongs to the reply before it, if there is one


def read_messages(given: list[Any], reading: Reading, path: str) -> list[Message]:
    if len(given) > MAX_MESSAGES:
        raise too_many_messages()
    messages: list[Message] = []
    last = _Piece.WHOLE
    for number, each in enumerate(given, 1):
        if (
            type(each) is dict
            and len(each) == 2
            and type(content := each.get("content")) is str
            and (role := each.get("role")) in ROLES
        ):
            found, piece = [Message(role, content)], _Piece.WHOLE  # nearly all messages are this plain
        elif not reading.ignored and (message := usual_message(each)):
            found, piece = [message], _Piece.WHOLE
        else:
            item = Fields(each if type(each) is dict else {}, reading, path, in_message=True)
            found, piece = _read_item(item, f"message {number}")
        if not found:
            continue
        if (last is _Piece.REASONING or piece is _Piece.CALL) and messages and _fit(messages[-1], found[0]):
            found[0] = _joined(messages.pop(), found[0])
        messages += found
        last = piece
    return messages


def too_many_messages() -> Rejected:
    return Rejected(TOO_LARGE, f"The chat has over {MAX_MESSAGES:,} messages.", "Split it.")


def require_finished(holder: Fields, place: str, *more_keys: str) -> None:
    """Reject a logged reply that the server cut off, since its stop token would be trained mid-sentence."""
    for key in (*STOP_REASONS, *more_keys):
        if type(why := holder.get(key)) is str and why.lower() in _CUT_OFF:
            problem = f"The {key} of {place} is {why}, so the reply was cut off."
            raise Rejected(CUT_OFF, problem, "Remove the record.", field=holder.path_of(key))


def _fit(first: Message, second: Message) -> bool:
    return first.role == second.role == "assistant" and first.switched_off == second.switched_off


def _joined(first: Message, second: Message) -> Message:
    """Join two pieces of a reply. At most one of them has content."""
    return replace(
        first if first.text else second,
        reasoning="\n\n".join(filter(None, [first.reasoning, second.reasoning])) or None,
        tool_calls=[*(first.tool_calls or []), *(second.tool_calls or [])] or None,
    )


def _read_item(item: Fields, place: str) -> tuple[list[Message], _Piece]:
    key, role = role_key(item.values), role_of(item.values)
    name = item.take(key) if key else None
    item.reading.is_translated |= key != "role"
    if role is None and key:
        raise Rejected(UNKNOWN_ROLE, f"The role of {place} is {name!r:.60}. Use one of: {', '.join(ROLES)}.")
    if role is None:
        return _read_exchange(item, place), _Piece.WHOLE
    if not key and type(item.get("parts")) is not list:
        return _read_typed_item(item, place)
    if role != "assistant":
        take_switch(item, place, counts=False)
        return _read_message(item, role, place), _Piece.WHOLE

    require_finished(item, place, "status")
    is_off = not take_switch(item, place)
    # ATIF marks the steps that were copied from another run, and those that no model wrote.
    is_off |= bool(item.take("is_copied_context")) | (item.take("llm_call_count") == 0)
    name, content_key = str(name).strip().lower(), _content_key(item)
    if name in CALLING_ROLES:
        # LLaMA-Factory puts the reasoning before the call's JSON.
        if thought := _THOUGHT.match(str(item.get(content_key))):
            item.values |= {
                "reasoning_content": thought[1].strip(),
                content_key: thought.string[thought.end() :],
            }
        calls = read_calls(item, content_key, place) if item.take(content_key) else []
        item.reading.is_translated = True
        piece = _Piece.CALL if name == "tool_call" else _Piece.WHOLE
        return _read_message(item, role, place, is_off, calls), piece
    if "channel" in item and (found := _read_harmony(item, content_key, place, is_off)):
        return found
    return _read_message(item, role, place, is_off), _Piece.WHOLE


def _read_exchange(item: Fields, place: str) -> list[Message]:
    if (keys := exchange_keys(item.values)) is None:
        raise Rejected(NO_SCHEMA, f"Expected 'role' and 'content' in {place}; it has {keys_of(item.values)}.")
    system = item.take(key) if type(item.get(key := item.first(SYSTEMS) or "")) is str else ""
    reply = Message("assistant", item.take(keys[1]), switched_off=not take_switch(item, place))
    return [*([Message("system", system)] if system else []), Message("user", item.take(keys[0])), reply]


def _read_typed_item(item: Fields, place: str) -> tuple[list[Message], _Piece]:
    """Read one of the items of OpenAI's Responses that are not messages."""
    kind = item.take("type")
    if kind.endswith("_output"):
        return [read_result(item, place)], _Piece.WHOLE
    is_off = not take_switch(item, place)
    if kind == "custom_tool_call":
        raise unsupported(f"a call with free text in place of arguments in {place}")
    if kind == "function_call":
        call = read_call(item, f"The call in {place}")
        return [Message("assistant", None, tool_calls=[call], switched_off=is_off)], _Piece.CALL
    # A summary is not what the model thought, so training on it would teach the model another way to think.
    item.set_aside("summary")
    item.set_aside("encrypted_content")
    parts = read_parts(item, "content", place) if type(item.get("content")) is list else Content()
    reasoning = "\n\n".join(parts.reasonings + parts.texts)
    found = [Message("assistant", reasoning=reasoning, switched_off=is_off)] if reasoning else []
    return found, _Piece.REASONING


def _read_harmony(item: Fields, key: str, place: str, is_off: bool) -> tuple[list[Message], _Piece] | None:
    """Read a message on one of harmony's channels, if it is reasoning or a call."""
    channel, recipient = item.get("channel"), item.get("recipient")
    is_call = channel in ("analysis", "commentary") and type(recipient) is str and recipient != "all"
    if channel in ("analysis", "commentary", "final"):
        item.take("channel")
    if not (is_call or channel == "analysis") or item.get("tool_calls"):
        return None
    item.reading.is_translated = True
    text = "".join(read_parts(item, key, place).texts) if type(item.get(key)) is list else item.take(key)
    if type(text) is not str:
        raise _bad_content(text, place)
    if not is_call:
        return [Message("assistant", reasoning=text, switched_off=is_off)], _Piece.REASONING
    given = {"name": item.take("recipient").removeprefix("functions."), "arguments": text}
    call = read_call(item.open(key, given), f"The call in {place}")
    return [Message("assistant", None, tool_calls=[call], switched_off=is_off)], _Piece.CALL


def _read_message(
    item: Fields, role: str, place: str, is_off: bool = False, own_calls: list[ToolCall] | None = None
) -> list[Message]:
    """Read a message, with the tool results that it holds. `own_calls` stand in for its content."""
    key = _content_key(item)
    content = item.take(key) if own_calls is None else None
    if item.get("type") == "message":
        item.take("type")
    item.reading.is_translated |= key != "content"
    is_json = role == "tool" and key != "parts" and not looks_like_parts(content)
    has_parts = type(content) is list and not is_json
    held = (
        read_parts(item, key, place, is_reply=role == "assistant", takes_images=True)
        if has_parts
        else Content()
    )

    calls = [call for name in CALLS if item.take(name) for call in read_calls(item, name, place)]
    calls += held.calls + (own_calls or [])
    if calls and role != "assistant":
        raise bad_tool_data(f"There is a call in {place}, which is not a reply. Move it.")
    if held.results and role == "assistant":
        raise bad_tool_data(f"There is a tool's result in {place}, which is a reply. Move it.")
    if held.reasonings and role != "assistant":
        raise Rejected(BAD_CONTENT, f"There is reasoning in {place}, which is not a reply.", "Move it.")
    reasoning = _reasoning(item, held.reasonings, place) if role == "assistant" else None
    # As in transformers, the template gets the name `reasoning` only if the record uses that name.
    reasoning_key = "reasoning" if "reasoning" in item else None
    observed = _observations(item, place, has_calls=bool(calls))
    listed = take_column(item, place)  # as Ollama has them
    other_keys = _other_keys(item, place, is_usual=key in ("content", "value"))

    result = None
    if has_parts or (content == "" and key == "message"):
        content = None if calls and not held.texts else ""
    elif content is None and (calls or other_keys.get("function_calls")):
        pass
    elif content is None and (
        reasoning is not None or is_off or (role == "tool" and any(map(item.has_null, _CONTENTS)))
    ):
        content = ""
    elif role == "tool" and type(content) in (int, float, bool):
        content = json.dumps(content)
    elif role == "tool" and type(content) in (dict, list):
        content, result = "", embedded_json(content, f"The result in {place}")
    elif type(content) is not str:
        raise _bad_content(content, place)
    if held.off and len(held.off) == len(held.texts) and not (calls or reasoning):
        is_off, held.off = True, []
    message = Message(
        role,
        content,
        parts=held.texts or None,
        result=result,
        reasoning=reasoning,
        reasoning_key=None if reasoning is None else reasoning_key,
        tool_calls=calls or None,
        other_keys=other_keys or None,
        switched_off=is_off,
        parts_off=held.off or None,
        images=held.images or None,
    )
    if listed:
        [message] = placed([message], listed)
    return [*held.results, *([] if held.results and not message.parts else [message]), *observed]


def _content_key(item: Fields) -> str:
    is_gemini = "content" not in item and type(item.get("parts")) is list
    return "parts" if is_gemini else item.first(_CONTENTS) or "content"


def _observations(step: Fields, place: str, *, has_calls: bool) -> list[Message]:
    """What the environment answered to a step of ATIF."""
    if type(given := step.get("observation")) is not dict or type(given.get("results")) is not list:
        return []
    observation = step.open("observation")
    results = [
        read_result(observation.open("results", each if type(each) is dict else {"content": each}), place)
        for each in observation.take("results") or []
    ]
    return results if has_calls else [replace(each, role="user", other_keys=None) for each in results]


def _other_keys(item: Fields, place: str, *, is_usual: bool) -> dict[str, Any]:
    """The keys that the template gets as they are. A message in another provider's form gives only names."""
    given = item.for_template()
    for key in (*_ADDRESS_KEYS, *TOOL_TEXTS, "recipient", "channel") if given else ():
        if item.take(key) and key in TOOL_TEXTS and type(item.get(key)) is not str:
            raise unsupported(f"'{key}' in {place}")
    return given if is_usual else {key: given[key] for key in _ADDRESS_KEYS if key in given}


def _reasoning(item: Fields, in_parts: list[str], place: str) -> str | None:
    """The message's reasoning. If it is given in several ways, those that are not empty must agree."""
    in_blocks: list[Any] = []
    has_summary = False
    for key in ("reasoning_details", "thinking_blocks"):  # as OpenRouter and LiteLLM log them
        for given in item.take(key) if type(item.get(key)) is list else []:
            block = item.open(key, given if type(given) is dict else {"text": given})
            block.take("type")
            has_summary |= "summary" in block
            block.set_aside("summary")
            in_blocks += filter(None, [block.take(block.first(("text", "thinking")) or "text")])
    if has_summary and not in_blocks:  # the reasoning keys then repeat the summary
        for key in REASONING:
            item.set_aside(key)
    values = [item.take(key) for key in REASONING if key in item]
    if in_parts or (in_blocks and not any(values)):
        values.append("\n\n".join(map(str, in_parts or in_blocks)))
    texts = [text for text in values if text]
    if any(type(text) is not str or text != texts[0] for text in texts):
        problem = f"The reasoning of {place} is not text, or is given twice with different texts."
        raise Rejected(BAD_CONTENT, problem, "Give it once, as a string under reasoning_content.")
    return str(texts[0]) if texts else "" if "" in values else None


def _bad_content(content: Any, place: str) -> Rejected:
    shown = "missing or null" if content is None else f"{content!r:.60}"
    remedy = ("Make it a string, or name ", A_TRANSFORM, " that does.")
    return Rejected(BAD_CONTENT, f"The content of {place} is {shown}.", remedy, field="content")
