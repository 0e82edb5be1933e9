"""Read a prompt and its completion as a chat."""

from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected
from packline.model.example import Example
from packline.model.keys import CHOICES, PROMPTS, REASONING, Record
from packline.sources.schemas.base import A_TRANSFORM, Schema, missing
from packline.sources.schemas.chats import chat_example, repeats, turns_under
from packline.sources.schemas.messages import role_of
from packline.sources.schemas.prompts import completion_key, history_of, messages_in, prompt_of

_BESIDE_REPLY = frozenset([*REASONING, "tool_calls"])


class Completions(Schema):
    def read(self, record: Record) -> Example:
        key = completion_key(record)
        history, prompt, completion = history_of(record), prompt_of(record), _completion(record, key)
        if not prompt:
            raise missing(f"a prompt before '{key}'", record)
        if key != "completion" and type(next(filter(None, map(record.get, CHOICES)), None)) in (list, dict):
            remedy = ("Add them with ", A_TRANSFORM, ".")
            raise Rejected(
                "unsupported", "The prompt would lack the record's choices.", remedy, field="choices"
            )
        if role_of(completion[0]) in ("system", "user") and repeats(prompt, completion):
            prompt = []  # the completion is the whole chat
        example = chat_example(history + prompt + completion, record)
        messages, end = example.messages, len(example.messages) - len(completion)
        for n in range(end - len(prompt), end):
            if messages[n].role == "assistant":
                messages[n] = replace(messages[n], in_prompt=True)
        return example


def _completion(record: Record, key: str) -> list[Any]:
    # A reply may itself be JSON, so it is read as a list of messages only if the prompt is one too.
    if (messages := messages_in(record.get(key))) and any(messages_in(record.get(name)) for name in PROMPTS):
        return messages
    turns = turns_under(record, key, "assistant")
    if type(record[key]) is str and not _BESIDE_REPLY.isdisjoint(record):
        turns[0] |= {
            name: record[name]
            for name in _BESIDE_REPLY
            if type(record.get(name)) in (str, list) and record[name]
        }
    return turns
