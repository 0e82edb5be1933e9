"""Read a preference pair as two chats, in which only the replies that differ may be trained."""

import json
from typing import Any

from packline.errors import Rejected
from packline.packing.samples import Kind
from packline.sources.chats import (
    Example,
    Record,
    chat_example,
    missing,
    prompt_of,
    repeats,
    text_of,
    turns_under,
)
from packline.sources.messages import Messages, role_of

_SIDES = {Kind.CHOSEN: "chosen", Kind.REJECTED: "rejected"}


def is_pair(record: Record) -> bool:
    """A flag or a score under these names is no side."""
    return ("chosen" in record or "rejected" in record) and any(
        type(record.get(key)) in (str, list, dict) for key in _SIDES.values()
    )


def read_pair(record: Record) -> list[Example]:
    sides = [turns_under(record, key, "assistant") for key in _SIDES.values()]
    prompt = _shared_start(record, *sides)
    examples = []
    for kind, side in zip(_SIDES, sides, strict=True):
        try:
            examples.append(chat_example(kind, prompt + side, record))
        except Rejected as error:
            raise on_side(kind, error) from None

    chosen, rejected = (example.messages for example in examples)
    same = [one == other for one, other in zip(_said(chosen), _said(rejected), strict=False)]
    if all(same):
        raise Rejected("bad_pair", "'chosen' and 'rejected' have no reply that differs. Remove the record.")
    fork = same.index(False)
    if not chosen.roles[fork] == rejected.roles[fork] == "assistant":
        raise Rejected(
            "bad_pair",
            f"The two sides part at message {fork + 1}, which is not a reply. Give both the same prompt.",
        )
    shared = {index for index, is_same in enumerate(same) if is_same and chosen.roles[index] == "assistant"}
    return [
        example._replace(messages=each._replace(switched_off=tuple(sorted({*shared, *each.switched_off}))))
        for example, each in zip(examples, (chosen, rejected), strict=True)
    ]


def on_side(kind: Kind, error: Rejected) -> Rejected:
    """Say which side of a pair a reject is about."""
    return Rejected(error.reason, f"With '{_SIDES[kind]}': {error.message}") if kind in _SIDES else error


def _shared_start(record: Record, chosen: list[Any], rejected: list[Any]) -> list[Any]:
    """The messages before both sides. Sets often repeat a side, or a side's prompt, under another key."""
    prompt = prompt_of(record)
    if not prompt:
        if len(chosen) == 1:
            raise missing("a 'prompt' before 'chosen' and 'rejected'", record)
        return []
    if role_of(chosen[0]) in ("assistant", "tool"):
        for side in (chosen, rejected):
            if role_of(prompt[-1]) == "assistant" and list(map(text_of, prompt[-len(side) :])) == list(
                map(text_of, side)
            ):
                return prompt[: -len(side)]
        return prompt
    if repeats(prompt, chosen + rejected):
        return []
    if role_of(prompt[-1]) == "user":
        raise Rejected(
            "bad_pair", "'chosen' is a whole chat, with another question than the prompt. Keep one."
        )
    return prompt


def _said(messages: Messages) -> list[tuple[Any, ...]]:
    """What each message says, without ids and other keys that differ between two logs of one chat."""
    said = []
    fields = messages.fields or [{}] * len(messages.roles)
    for role, content, other in zip(messages.roles, messages.contents, fields, strict=True):
        calls = [call["function"] for call in other.get("tool_calls", [])]
        data = json.dumps([calls, other.get("function_calls"), other.get("result")], sort_keys=True)
        reasoning = other.get("reasoning") or other.get("reasoning_content") or ""
        said.append((role, "".join(other.get("parts", [content])), reasoning, data))
    return said
