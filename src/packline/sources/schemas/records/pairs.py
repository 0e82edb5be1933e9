"""Read a preference pair as two chats, in which only the replies that differ may be trained."""

import json
from itertools import chain, repeat, takewhile
from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected, words_in
from packline.model.conventions.keys import CHOSEN, DISPREFERRED, known_keys
from packline.model.conventions.transcripts import is_transcript, turns_of_transcript
from packline.model.example import SIDE_NAMES, Example, Message
from packline.model.reasons import BAD_PAIR
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.records.chats import chat_example, repeats, texts_of, turns_under, with_history
from packline.sources.schemas.records.prompts import completion_key, take_prompt
from packline.sources.schemas.shapes import ends_on_reply, is_chat, messages_in, role_of, structure_in

_NAMES = frozenset([*CHOSEN, *DISPREFERRED])


def is_pair(record: Fields) -> bool:
    """Whether the record has a chosen or rejected side. A boolean, a number or "" does not count."""
    return not _NAMES.isdisjoint(record.values) and any(
        type(record.get(key)) in (str, list, dict) and record.get(key) != "" for key in _NAMES
    )


def read_pair(record: Fields) -> Example:
    sides, holders = _take_sides(record)
    prompt = _shared_start(record, *sides)
    chats = []
    for number, side in enumerate(sides):
        try:
            _require_one_reply(side)
            chats.append(chat_example(with_history(prompt + side, record), holders[number]))
        except Rejected as error:
            raise on_side(number, error) from None
    if (chats[0].tools, chats[0].variables) != (chats[1].tools, chats[1].variables):
        raise Rejected(BAD_PAIR, "The two sides have different tools or variables.", "Give both the same.")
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
        return message.role, message.content, "", None, None
    calls = [call.as_dict()["function"] for call in message.tool_calls or []]
    data = [calls or None, (message.other_keys or {}).get("function_calls"), message.result]
    spelled = json.dumps(data, sort_keys=True) if data != [None] * 3 else None
    text = "".join(message.parts or [message.content or ""])
    return message.role, text, message.reasoning or "", spelled, message.images


def _take_sides(record: Fields) -> tuple[list[list[Message]], list[Fields]]:
    """Each side's messages, and the object that holds that side's system prompt and tools."""
    chosen, dispreferred = record.first(CHOSEN), record.first(DISPREFERRED) or "rejected"
    if chosen is None and dispreferred in record:
        # ms-swift keeps the chosen side where any chat or completion would be.
        is_whole = ends_on_reply(record.get("messages"))
        chosen = "messages" if is_whole else completion_key(record)
    keys = [chosen or "chosen", dispreferred]
    values = list(map(record.get, keys))
    if all(type(value) is str and is_transcript(value) for value in values):
        return [turns_of_transcript(record.take(key)) for key in keys], [record, record]
    # A reply may itself be JSON, so strings are parsed only if both hold messages.
    parsed = [messages_in(value) or structure_in(value) for value in values]
    if all(is_chat(each) or role_of(each) or _is_record(each) for each in parsed):
        record.values.update(zip(keys, parsed, strict=True))
    sides, holders = [], []
    for number, key in enumerate(keys):
        holder = record.open(key) if _is_record(record.get(key)) else record
        try:
            sides.append(turns_under(holder, key if holder is record else "messages", "assistant"))
            if not sides[-1]:
                raise record.missing(f"a reply under '{key}'")
        except Rejected as error:
            raise on_side(number, error) from None
        for name in ("system", "tools") if holder is not record else ():
            if name in record and name not in holder:
                holder.values[name] = record.take(name)
        holders.append(holder)
    if chosen == "messages":
        del record.values["messages"]
        if sides[1][0].role in ("assistant", "tool"):  # it takes the place of the chat's last turn
            own = len(list(takewhile(lambda each: each.role in ("assistant", "tool"), reversed(sides[0]))))
            is_one_reply = len(sides[1]) == 1
            sides[1] = sides[0][: -1 if is_one_reply else -own] + sides[1]
    return sides, holders


def _is_record(value: Any) -> bool:
    return type(value) is dict and is_chat(known_keys(value).get("messages"))


def _require_one_reply(side: list[Message]) -> None:
    """A side that lists several answers to one prompt would train them as one long answer."""
    last = list(takewhile(lambda each: each.role == "assistant", reversed(side)))
    if sum(bool(each.text.strip()) and not each.tool_calls for each in last) > 1:
        raise Rejected(BAD_PAIR, f"It ends with {len(last)} replies in a row.", "Make a pair for each.")


def _shared_start(record: Fields, chosen: list[Message], dispreferred: list[Message]) -> list[Message]:
    """The messages to put before both sides. Datasets often repeat a side or its prompt; copies are cut."""
    prompt = take_prompt(record)
    if not prompt:
        if len(chosen) == 1:
            raise record.missing("a 'prompt' before 'chosen' and 'rejected'")
        return []
    if chosen[0].role in ("assistant", "tool"):
        for side in (chosen, dispreferred):
            if prompt[-1].role == "assistant" and texts_of(prompt[-len(side) :]) == texts_of(side):
                return prompt[: -len(side)]
        return prompt
    if repeats(prompt, chosen + dispreferred):
        return []
    if prompt[-1].role == "user":
        raise Rejected(
            BAD_PAIR, "'chosen' is a whole chat, with another question than the prompt.", "Keep one."
        )
    return prompt
