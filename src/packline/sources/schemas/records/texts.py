"""Read the records that need no template: a text, and Axolotl's segments."""

from typing import Any

from packline.errors import Rejected
from packline.model.conventions.keys import known_keys
from packline.model.example import Example, Message
from packline.model.reasons import TOO_LARGE
from packline.sources.schemas.contents.parts import read_parts
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.shapes import structure_in
from packline.sources.schemas.switches import as_flag

MAX_SEGMENTS = 4096


def read_text(record: Fields) -> Example:
    if has_segments(record):
        return checked_text(_segments(record))
    if is_pretraining(record.get("messages")):
        message = record.open("messages", record.get("messages")[0])
        message.take("role")
        has_parts = type(message.get("content")) is list
        text = (
            "".join(read_parts(message, "content", "the text").texts)
            if has_parts
            else message.take("content")
        )
    else:
        text = record.take("text")
    if type(text) is not str:
        raise record.missing("a string under 'text'")
    return checked_text(Example.of_text(text))


def checked_text(example: Example) -> Example:
    if not (text := example.messages[0].text) or text.isspace():
        raise Rejected("empty_text", "The text is blank.", "Remove the record.", field="text")
    return example


def is_pretraining(messages: Any) -> bool:
    """Whether a chat is one message with the role `pretrain`, which is how LLaMA-Factory saves a text."""
    is_one = type(messages) is list and len(messages) == 1 and type(messages[0]) is dict
    return is_one and known_keys(messages[0]).get("role") == "pretrain"


def has_segments(record: Fields) -> bool:
    """Whether `segments` has labelled texts. A transcript's segments have times instead."""
    segments = structure_in(record.get("segments"))
    return (
        type(segments) is list
        and bool(segments)
        and all(
            type(each) is dict and type(each.get("text")) is str and as_flag(each.get("label")) is not None
            for each in map(known_keys, segments)
        )
    )


def _segments(record: Fields) -> Example:
    segments = [record.open("segments", each) for each in structure_in(record.get("segments"))]
    if len(segments) > MAX_SEGMENTS:
        raise Rejected(TOO_LARGE, f"The record has over {MAX_SEGMENTS:,} segments.", "Split it.")
    off = [n for n, each in enumerate(segments) if not as_flag(each.take("label"))]
    texts = [each.take("text") or "" for each in segments]
    return Example([Message("", parts=texts, parts_off=off or None)])
