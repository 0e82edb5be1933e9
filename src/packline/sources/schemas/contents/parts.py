"""Read a message's content when it is a list of parts, as OpenAI, Anthropic, Gemini and Bedrock write it.

A part holds text, an image, reasoning, a call or a tool's result. Its `type` names it, or else its key.
"""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected
from packline.model.conventions.keys import known_keys
from packline.model.example import Image, Message, ToolCall
from packline.model.reasons import BAD_CONTENT, MEDIA
from packline.sources.json_parsing import as_json
from packline.sources.schemas.base import media, unsupported
from packline.sources.schemas.contents.calls import embedded_json, read_call, read_calls
from packline.sources.schemas.contents.images import read_image
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.switches import take_switch

_TEXTS = ("text", "input_text", "output_text", "refusal")
_REASONINGS = ("thinking", "reasoning", "reasoning_text")
_CALLS = ("tool_use", "function_call", "tool_call")
_RESULTS = ("tool_result", "function_response")
_HIDDEN = ("redacted_thinking", "summary_text", "cache_point")  # no text that a model wrote to be trained
_IMAGES = ("image", "image_url", "input_image", "inline_data", "file_data")
_OTHER_MEDIA = tuple(
    form.format(kind) for kind in ("audio", "video") for form in ("{}", "{}_url", "input_{}")
)
_NAMING_KEYS = (*_CALLS, *_RESULTS, "reasoning_content", "cache_point", "text", "value", "json", "document")


@dataclass
class Content:
    texts: list[str] = field(default_factory=list)
    off: list[int] = field(default_factory=list)  # the positions of the texts that are switched off
    images: list[Image] = field(default_factory=list)  # each has an empty text among `texts`
    reasonings: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)


def looks_like_parts(content: Any) -> bool:
    """Whether a tool's result is a list of content parts, rather than JSON data that happens to be a list."""
    return type(content) is list and any(
        type(part) is dict
        and (
            (part.get("type") in _TEXTS and ("text" in part or part.keys() == {"type", "value"}))
            or part.get("type") in (*_IMAGES, *_OTHER_MEDIA)
            or _is_cohere_document(part)
        )
        for part in map(known_keys, content)
    )


def read_parts(
    holder: Fields, key: str, place: str, *, is_reply: bool = False, takes_images: bool = False
) -> Content:
    content = Content()
    for given in holder.take(key):
        if type(given) is str:
            content.texts.append(given)
        elif type(given) is dict:
            _read_part(holder.open(key, given), content, place, is_reply)
        else:
            raise _no_text(place)
    if content.images and not takes_images:
        raise Rejected(MEDIA, f"There is an image in {place}.", "Move it to a user's message.")
    return content


def _read_part(part: Fields, content: Content, place: str, is_reply: bool) -> None:
    named = part.take("type")
    if kind := next((kind for kind in _OTHER_MEDIA if named == kind or part.get(kind)), None):
        raise media(f"a part of type '{kind}' in {place}")
    if named in _IMAGES or any(map(part.get, _IMAGES)):
        content.images.append(read_image(part, len(content.texts), place))
        content.texts.append("")
        if named in _IMAGES or not part.get("text"):  # a part may have both, as in {"image": …, "text": …}
            return
    kind = named or part.first(_NAMING_KEYS) or "text"
    part.reading.is_translated |= named != "text" or "text" not in part
    if (kind in _TEXTS or kind == "value") and not part.take("thought"):
        if not take_switch(part, f"a part of {place}", counts=is_reply):
            content.off.append(len(content.texts))
        content.texts.append(_text(part, ("text", "value", "refusal"), place))
    elif kind in (*_TEXTS, *_REASONINGS):
        content.reasonings.append(_text(part, (kind, "text", "value", "thinking"), place))
    elif kind == "reasoning_content" and type(part.get(kind)) is dict:
        block = part.open(kind)
        block.set_aside("redactedContent")
        if type(block.get("reasoning_text")) is dict:
            content.reasonings.append(_text(block.open("reasoning_text"), ("text",), place))
    elif kind in _CALLS and "value" in part:
        content.calls += read_calls(part, "value", place)
    elif kind in _CALLS:
        content.calls.append(read_call(_block(part, kind), f"A call in {place}"))
    elif kind in _RESULTS:
        content.results.append(read_result(_block(part, kind), place))
    elif _is_cohere_document(part.values):
        data = embedded_json([part.open("document").take("data")], f"A document in {place}")[0]
        content.texts.append(data if type(data) is str else as_json(data))
    elif kind == "json":
        content.texts.append(as_json(embedded_json(part.take("json"), f"The result in {place}")))
    elif kind in _HIDDEN:
        for name in part.rest():
            part.set_aside(name)
    else:
        raise unsupported(f"a part of type {kind!r:.40} in {place}")


def read_result(block: Fields, place: str) -> Message:
    """Read a tool's result from a part or an item that holds the result and names its call."""
    key = block.first(("content", "output", "response", "value")) or "content"
    call_id = block.take(block.first(("tool_use_id", "call_id", "source_call_id", "id")) or "id")
    names = {"tool_call_id": call_id, "name": block.take("name")}
    other_keys = {name: value for name, value in names.items() if value is not None} or None
    value = block.take(key)
    if type(value) is list and (key == "content" or looks_like_parts(value)):
        inner = read_parts(block, key, place, takes_images=True)
        if inner.reasonings or inner.calls or inner.results:
            raise unsupported(f"more than text and images in the result in {place}")
        return Message(
            "tool", "", parts=inner.texts or None, other_keys=other_keys, images=inner.images or None
        )
    if key == "response" and type(value) is dict and len(value) == 1:
        # Gemini takes only an object, so a result is wrapped in one.
        [(name, wrapped)] = value.items()
        if name == "output" or (name in ("result", "content") and type(wrapped) is str):
            value = wrapped
    if type(value) is not str:
        value = "" if value is None else as_json(embedded_json(value, f"The result in {place}"))
    if type(block.get("parts")) is list:  # Gemini's screenshots
        more = read_parts(block, "parts", place, takes_images=True)
        images = [replace(each, part=each.part + 1) for each in more.images]
        return Message("tool", "", parts=[value, *more.texts], other_keys=other_keys, images=images or None)
    return Message("tool", value, other_keys=other_keys)


def _is_cohere_document(part: dict[str, Any]) -> bool:
    """Whether a part is one of the documents in which Cohere wraps a tool's result."""
    return (
        part.get("type") == "document" and type(part.get("document")) is dict and "data" in part["document"]
    )


def _block(part: Fields, kind: str) -> Fields:
    """The part's own fields, which Gemini and Bedrock put in an object under the part's name."""
    return part.open(kind) if type(part.get(kind)) is dict else part


def _text(part: Fields, keys: tuple[str, ...], place: str) -> str:
    if type(text := part.take(part.first(keys) or "text")) is not str:
        raise _no_text(place)
    return text


def _no_text(place: str) -> Rejected:
    return Rejected(BAD_CONTENT, f"A part of {place} has no string under 'text'. Give it one.")
