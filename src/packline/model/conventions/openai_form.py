"""Write an example as a record in OpenAI's form. Reading that record gives the same samples again."""

import json
from typing import Any

from packline.model.conventions.keys import Record
from packline.model.example import Example, Kind, Message, ToolCall, TrainOn, context_of, trained_replies
from packline.model.sample_images import image_path


def as_record(example: Example, train_on: TrainOn) -> Record:
    """A reply that `train_on` leaves untrained gets `weight: 0`, so that any trainer can see that."""
    kind, first = example.kind, example.messages[0]
    if kind == Kind.TEXT:
        return {"text": first.text}
    if kind == Kind.SEGMENTS:
        return {"segments": [{"text": text, "label": is_on} for text, is_on in _parts(first)]}
    record: Record
    if example.dispreferred:
        sides = [_messages(side, "assistant" if train_on == "all" else train_on) for side in example.sides]
        fork = next(n for n, pair in enumerate(zip(*example.sides, strict=False)) if _is_fork(*pair))
        prompt = {"prompt": list(map(as_message, example.messages[:fork]))} if fork else {}
        record = prompt | {"chosen": sides[0][fork:], "rejected": sides[1][fork:]}
    else:
        record = {"messages": _messages(example.messages, train_on)}
    return record | settings_of(example) | ({} if example.label is None else {"label": _label(example.label)})


def settings_of(example: Example) -> Record:
    given = {"tools": example.tools, "chat_template_kwargs": example.variables}
    return {name: json.loads(text) for name, text in given.items() if text}


def _is_fork(chosen: Message, dispreferred: Message) -> bool:
    return chosen != dispreferred or (chosen.role == "assistant" and not chosen.switched_off)


def _label(label: float) -> float | bool:
    return bool(label) if label in (0, 1) else label


def _messages(messages: list[Message], train_on: TrainOn) -> list[Record]:
    written = list(map(as_message, messages))
    roles = tuple(each.role for each in messages)
    trained = trained_replies(roles, context_of(messages, train_on), train_on)
    for n, role in enumerate(roles):
        if role == "assistant" and n not in trained:
            written[n]["weight"] = 0
    return written


def as_message(message: Message) -> Record:
    content: Any = message.content if message.result is None else message.result
    if message.parts:
        content = [
            {"type": "text", "text": text} | ({} if is_on else {"train": False})
            for text, is_on in _parts(message)
        ]
    for image in message.images or ():
        content[image.part] = {"type": "image_url", "image_url": {"url": image_path(image.name)}}
    written = {"role": message.role, "content": content}
    if message.reasoning is not None:
        written[message.reasoning_key or "reasoning_content"] = message.reasoning
    if message.tool_calls:
        written["tool_calls"] = list(map(_call, message.tool_calls))
    return written | (message.other_keys or {})


def _parts(message: Message) -> list[tuple[str, bool]]:
    off = set(message.parts_off or ())
    return [(text, n not in off) for n, text in enumerate(message.parts or [])]


def _call(call: ToolCall) -> Record:
    given = call.as_dict()
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return given | {"function": given["function"] | {"arguments": arguments}}
