"""Read a preference pair as two chats, in which only the replies that differ may be trained."""

import json
import re
from typing import Any

from packline.errors import Rejected
from packline.model.keys import CHOSEN, REJECTED, Record, known_keys
from packline.model.samples import Kind
from packline.sources.schemas.chats import Example, chat_example, missing, repeats, text_of, turns_under
from packline.sources.schemas.messages import Messages, role_of
from packline.sources.schemas.prompts import history_of, messages_in, prompt_of

_SIDES = {Kind.CHOSEN: "chosen", Kind.REJECTED: "rejected"}
_NAMES = frozenset([*CHOSEN, *REJECTED])
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def is_pair(record: Record) -> bool:
    """A flag, a score or an empty cell under these names is no side."""
    return not _NAMES.isdisjoint(record) and any(
        type(record.get(key)) in (str, list, dict) and record[key] != "" for key in _NAMES
    )


def read_pair(record: Record) -> list[Example]:
    record = _in_usual_shape(record)
    sides = [turns_under(record, key, "assistant") for key in _SIDES.values()]
    prompt = history_of(record) + _shared_start(record, *sides)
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


def _in_usual_shape(record: Record) -> Record:
    """With its sides under `chosen` and `rejected`, and any messages as lists."""
    sides = {
        names[0]: record[name]
        for names in (CHOSEN, REJECTED)
        for name in reversed(names)
        if record.get(name) is not None
    }
    # OpenAI's files keep the chat and its tools under `input`.
    if type(given := known_keys(record.get("input"))) is dict and "messages" in given:
        record = record | {"input": None} | given
    texts = [side for side in sides.values() if type(side) is str]
    if len(texts) == 2 and all(text.startswith("\n\nHuman:") for text in texts):  # as in Anthropic's sets
        sides = {key: _transcript(side) for key, side in sides.items()}
    elif len(texts) == 2 and all(map(messages_in, texts)):
        sides = {key: messages_in(side) for key, side in sides.items()}
    return record | sides


def _transcript(text: str) -> list[Any]:
    _, *parts = _SPEAKER.split(text)
    return [{"role": role, "content": said} for role, said in zip(parts[::2], parts[1::2], strict=True)]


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
