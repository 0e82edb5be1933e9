"""Find the chat in a record that is saved as some provider's request, with or without the response to it."""

import re
from typing import Any

from packline.errors import Rejected
from packline.model.conventions.keys import (
    COMPLETIONS,
    HISTORIES,
    INSTRUCTIONS,
    MESSAGES,
    PROMPTS,
    REQUESTS,
    known_keys,
)
from packline.model.example import Message
from packline.model.reasons import NO_REPLY, UNSUPPORTED
from packline.sources.json_parsing import as_json
from packline.sources.schemas.base import A_TRANSFORM, unsupported
from packline.sources.schemas.contents.messages import read_messages, require_finished
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.shapes import (
    ROLE_OF_ITEM,
    ends_on_reply,
    is_chat,
    listed,
    messages_in,
    role_of,
    structure_in,
)

_IN_RESPONSE = re.compile(r'"(finish_?reason|stop_?reason|error)"', re.IGNORECASE)
_ITEM_TYPES = ("message", *ROLE_OF_ITEM)
_OF_OTHER_SHAPES = frozenset(
    [
        *MESSAGES,
        *REQUESTS,
        *HISTORIES,
        "contents",
        "steps",
        "response",
        "tool_config",
        "choices",
        "candidates",
    ]
)


def put_in_usual_shape(record: Fields) -> None:
    """Bring a request's and a response's fields to the top, and put any chat as a list under `messages`."""
    if _OF_OTHER_SHAPES.isdisjoint(record.values):
        return
    # After an instruction, `input` is the text to work on, even if it looks like a chat.
    has_lead = any(map(record.get, INSTRUCTIONS))
    is_log = False
    for key in () if any(map(record.get, MESSAGES)) else REQUESTS:
        if not (has_lead and key == "input") and _is_request(request := structure_in(record.get(key)), key):
            record.absorb(key, request)
            is_log = True
    if record.get("previous_response_id"):
        raise unsupported("a 'previous_response_id' in place of the earlier turns")
    config = known_keys(record.get("config"))  # where Google's SDK takes these
    if type(config) is dict and "contents" in record and config.keys() & {"system_instruction", "tools"}:
        record.absorb("config")
    _move_chat(record)
    for key in ("tool_config", "agent", "choices", "candidates"):  # a table may keep these as JSON text
        if key in record:
            record.values[key] = structure_in(record.get(key))
    if "response" in record and any(map(record.get, ("messages", "input", "prompt", "message"))):
        _open_response(record, is_log=is_log or bool(record.get("messages")))
    for holder, key in (("tool_config", "tools"), ("agent", "tool_definitions")):
        has_tools = type(inner := record.get(holder)) is dict and inner.get(key)
        if has_tools and not record.get("tools") and key in (opened := record.open(holder)):
            record.adopt("tools", opened, key)

    if "input" in record and not (has_lead or record.get("messages")):
        _move_input(record)
    is_cohere = "message" in record and (is_log or "chat_history" in record)
    if is_cohere and not record.first(("messages", *PROMPTS)):
        record.adopt("prompt", record, "message")  # Cohere's request
    if (name := record.first(HISTORIES)) and not record.first(("messages", "text", *PROMPTS)):
        record.adopt("messages", record, name)
        record.values["messages"] = listed(record.get("messages"), name)


def _move_input(record: Fields) -> None:
    """OpenAI's Responses has `instructions` for the system prompt, and items under `input` and `output`."""
    if "instructions" in record and "system" not in record:
        record.adopt("system", record, "instructions")
    if items := messages_in(record.get("input")):
        record.values["input"] = items
        if output := messages_in(record.get("output")):
            record.values["output"] = output
    is_whole = ends_on_reply(record.get("input")) and not record.first(COMPLETIONS)
    if is_whole or logged_key(record):
        record.adopt("messages", record, "input")


def _is_request(value: Any, key: str) -> bool:
    if type(value := known_keys(value)) is not dict:
        return False
    has_text = key != "input" and any(type(value.get(name)) is str for name in ("input", "prompt", "message"))
    return has_text or any(is_chat(value.get(name)) for name in ("messages", "contents", "input"))


def _move_chat(record: Fields) -> None:
    if type(given := record.get("messages")) is list and given:
        return
    for key in MESSAGES:
        # A string under `conversation` is often a title or a transcript.
        if (value := listed(record.get(key), key)) and (type(value) is list or key != MESSAGES[-1]):
            break
    else:
        for key in ("contents", "steps"):  # Gemini and ATIF
            if type(value := structure_in(record.get(key))) is list and any(map(role_of, value)):
                break
        else:
            if given == "[]":
                record.values["messages"] = []
            return
    record.adopt("messages", record, key)
    record.values["messages"] = value


def _open_response(record: Fields, *, is_log: bool) -> None:
    """Bring a server's response to the top. In a log, anything else in an object there is no reply."""
    response = record.get("response")
    if type(response) is str and response.startswith(("data: {", "event: ")):
        raise unsupported("a response that is a stream of events")
    # A reply may be JSON text, so a string counts as a response only if it looks like one.
    if type(response) is str and _IN_RESPONSE.search(response):
        response = structure_in(response)
    if type(response) is not dict:
        return
    has_body = type(response.get("body")) is dict  # as in OpenAI's batches
    body = known_keys(response["body"] if has_body else response)
    if is_log and body.get("error"):
        problem = f"The request failed, with {as_json(body['error']):.80}."
        raise Rejected(NO_REPLY, problem, "Remove the record.", field="response")
    if _reply_key(body):
        record.absorb("response", response)
        if has_body and "body" in record:
            record.absorb("body")
    elif role_of(body.get("message")) or (type(body.get("text")) is str and "finish_reason" in body):
        opened = record.open("response", response)  # Cohere and Ollama
        require_finished(opened, "the response")
        if key := opened.first(("message", "text")):
            record.adopt("response", opened, key)
    elif role_of(response):
        record.values["response"] = response
    elif is_log and type(record.get("response")) is dict:
        raise record.missing("a reply under 'response', and not an object that packline doesn't know")


def _reply_key(response: Any) -> str | None:
    """The key under which a server's response has its reply."""
    if type(response) is not dict:
        return None
    for key in ("choices", "candidates"):
        if type(options := response.get(key)) is list and options and type(options[0]) is dict:
            option = known_keys(options[0])
            if "finish_reason" in option or role_of(option.get("message") or option.get("content")):
                return key
    output = response.get("output")
    if type(output) is dict and role_of(output.get("message")):  # Bedrock
        return "output"
    is_items = type(output) is list and any(
        type(item) is dict and item.get("type") in _ITEM_TYPES for item in output
    )
    return "output" if is_items else None


def logged_key(record: Fields) -> str | None:
    """The key of the reply that a server gave to the record's chat, or None."""
    response = record.get("response")
    is_message = type(response) is dict and role_of(response)
    if is_message and (
        "stop_reason" in response or "type" in response or record.path_of("response") != "response"
    ):
        return "response"  # Anthropic's response is itself a message
    return _reply_key(record.values)


def logged_reply(record: Fields) -> list[Message]:
    if (key := logged_key(record)) is None:
        return []
    require_finished(record, "the response", "status")
    holder, given = record, record.take(key)
    if key in ("choices", "candidates"):
        if len(given) > 1:
            remedy = ("Name ", A_TRANSFORM, " that keeps one, or yields a record for each.")
            raise Rejected(UNSUPPORTED, f"'{key}' has {len(given):,} replies.", remedy, field=key)
        holder = record.open(key, given[0])
        require_finished(holder, "the response")
        if (key := holder.first(("message", "content", "text"))) is None:
            raise record.missing("a reply in the response")
    elif key == "output" and type(given) is dict:
        holder, key = record.open(key), "message"
    if type(given := holder.take(key)) is str:
        return [Message("assistant", given)]
    return read_messages(given if type(given) is list else [given], record.reading, holder.path_of(key))
