"""Read a preference pair as two chats, in which only the replies that differ may be trained."""

import json
import re
from itertools import chain, repeat
from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected, words_in
from packline.model.example import SIDE_NAMES, Example, Message
from packline.model.keys import CHOSEN, DISPREFERRED, Record, known_keys
from packline.model.reasons import BAD_PAIR
from packline.sources.schemas.base import Schema, missing
from packline.sources.schemas.chats import chat_example, repeats, text_of, turns_under
from packline.sources.schemas.messages import role_of
from packline.sources.schemas.prompts import history_of, messages_in, prompt_of

_NAMES = frozenset([*CHOSEN, *DISPREFERRED])
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def is_pair(record: Record) -> bool:
    """Whether the record has a chosen or rejected side. A boolean, a number or "" does not count."""
    return not _NAMES.isdisjoint(record) and any(
        type(record.get(key)) in (str, list, dict) and record[key] != "" for key in _NAMES
    )


class Pairs(Schema):
    def read(self, record: Record) -> Example:
        record = _in_usual_shape(record)
        sides = [turns_under(record, key, "assistant") for key in SIDE_NAMES]
        prompt = history_of(record) + _shared_start(record, *sides)
        chats = []
        for number, side in enumerate(sides):
            try:
                chats.append(chat_example(prompt + side, record))
            except Rejected as error:
                raise on_side(number, error) from None
        return paired(chats[0], chats[1].messages)


def paired(chosen: Example, dispreferred: list[Message]) -> Example:
    """Make a pair from two chats with a common start. The replies in that start are not trained."""
    same = [
        _comparable(one) == _comparable(other)
        for one, other in zip(chosen.messages, dispreferred, strict=False)
    ]
    if all(same):
        raise Rejected(BAD_PAIR, "'chosen' and 'rejected' have no reply that differs.", "Remove the record.")
    fork = same.index(False)
    if not chosen.messages[fork].role == dispreferred[fork].role == "assistant":
        problem = f"The two sides part at message {fork + 1}, which is not a reply."
        raise Rejected(BAD_PAIR, problem, "Give both the same prompt.")
    first, second = (
        [
            replace(message, switched_off=True) if is_same and message.role == "assistant" else message
            for message, is_same in zip(side, chain(same, repeat(False)), strict=False)
        ]
        for side in (chosen.messages, dispreferred)
    )
    return replace(chosen, messages=first, dispreferred=second)


def on_side(side: int, error: Rejected) -> Rejected:
    """Add the name of the pair's side to a `Rejected` error."""
    name, problem = SIDE_NAMES[side], error.problem
    return Rejected(error.reason, (f"With '{name}': ", *words_in(problem.text)), problem.remedy, field=name)


def _comparable(message: Message) -> tuple[Any, ...]:
    """A message's content for comparison, without ids and other keys that differ between logs of one chat."""
    if message.is_plain:
        return message.role, message.content, "", None
    calls = [call.as_dict()["function"] for call in message.tool_calls or []]
    data = [calls or None, (message.other_keys or {}).get("function_calls"), message.result]
    spelled = json.dumps(data, sort_keys=True) if data != [None] * 3 else None
    return message.role, "".join(message.parts or [message.content or ""]), message.reasoning or "", spelled


def _in_usual_shape(record: Record) -> Record:
    """The record with its sides under `chosen` and `rejected`, and any messages as lists."""
    sides = {
        names[0]: record[name]
        for names in (CHOSEN, DISPREFERRED)
        for name in reversed(names)
        if record.get(name) is not None
    }
    # OpenAI's files keep the chat and its tools under `input`.
    if type(given := known_keys(record.get("input"))) is dict and "messages" in given:
        record = record | {"input": None} | given
    texts = [side for side in sides.values() if type(side) is str]
    if len(texts) == 2 and all(text.startswith("\n\nHuman:") for text in texts):  # as in Anthropic's data
        sides = {key: _transcript(side) for key, side in sides.items()}
    elif len(texts) == 2 and all(map(messages_in, texts)):
        sides = {key: messages_in(side) for key, side in sides.items()}
    return record | sides


def _transcript(text: str) -> list[Any]:
    _, *parts = _SPEAKER.split(text)
    return [{"role": role, "content": said} for role, said in zip(parts[::2], parts[1::2], strict=True)]


def _shared_start(record: Record, chosen: list[Any], dispreferred: list[Any]) -> list[Any]:
    """The messages to put before both sides. Datasets often repeat a side or its prompt; copies are cut."""
    prompt = prompt_of(record)
    if not prompt:
        if len(chosen) == 1:
            raise missing("a 'prompt' before 'chosen' and 'rejected'", record)
        return []
    if role_of(chosen[0]) in ("assistant", "tool"):
        for side in (chosen, dispreferred):
            if role_of(prompt[-1]) == "assistant" and list(map(text_of, prompt[-len(side) :])) == list(
                map(text_of, side)
            ):
                return prompt[: -len(side)]
        return prompt
    if repeats(prompt, chosen + dispreferred):
        return []
    if role_of(prompt[-1]) == "user":
        raise Rejected(
            BAD_PAIR, "'chosen' is a whole chat, with another question than the prompt.", "Keep one."
        )
    return prompt
