"""The names that keys usually have, and finding them whatever their letter case."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

Record = dict[str, Any]

# The first of each is packline's own name.
MESSAGES = ("messages", "conversations", "conversation")
LEADS = ("prompt", "instruction", "question", "query", "problem")  # prompts that an `input` may follow
PROMPTS = (*LEADS, "user", "human", "input", "inputs")
COMPLETIONS = (
    "completion",
    "output",
    "response",
    "answer",
    "solution",
    "assistant",
    "target",
    "targets",
    "outputs",
)
SYSTEMS = ("system", "system_prompt")
CHOSEN = ("chosen", "chosen_response", "preferred_output")
REJECTED = ("rejected", "rejected_response", "non_preferred_output")
VERDICTS = ("label", "kto_tag")

MEDIA = ("images", "image", "audios", "audio", "videos", "video")
SWITCHES = ("weight", "loss", "loss_weight", "train", "loss_mask", "training", "trainable")
REASONING = ("reasoning_content", "thinking", "reasoning")

KNOWN = frozenset(
    [
        *(*MESSAGES, *PROMPTS, *COMPLETIONS, *SYSTEMS, *CHOSEN, *REJECTED, *VERDICTS),
        *(*MEDIA, *SWITCHES, *REASONING, "id", "text", "context", "history", "documents"),
        *("role", "content", "from", "value", "name", "type"),
        *("tools", "functions", "function", "description"),
        *("tool_calls", "function_call", "tool_call_id", "arguments", "parameters"),
    ]
)

ABSENT: Any = object()


def folded(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@lru_cache(maxsize=64)
def _spellings(keys: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """Each key by its folded name, and the known ones that are spelled otherwise. An exact spelling wins."""
    by_name = {folded(key): key for key in reversed(keys)}
    by_name |= {key: key for key in keys if key in by_name}
    return by_name, {key: name for name, key in by_name.items() if name in KNOWN and key != name}


def known_keys(value: Any) -> Any:
    """A mapping with the keys that packline knows in their usual spelling. Anything else stays as it is."""
    if type(value) is dict and (renamed := _spellings(tuple(value))[1]):
        return {renamed.get(key, key): each for key, each in value.items()}
    return value


def key_in(record: Record, column: str) -> str | None:
    return column if column in record else _spellings(tuple(record))[0].get(folded(column))


def value_at(record: Record, column: str) -> Any:
    """The value, or `ABSENT`. Unless a key has that very name, `a.b` is the key `b` inside `a`."""
    if (key := key_in(record, column)) is not None:
        return record[key]
    outer, dot, inner = column.partition(".")
    holder = value_at(record, outer) if dot else None
    return value_at(holder, inner) if type(holder) is dict else ABSENT


def names_a_schema(names: Collection[str]) -> bool:
    def has(group: Collection[str]) -> bool:
        return any(name in names for name in group)

    return has([*MESSAGES, "text"]) or (has(PROMPTS) and has(COMPLETIONS)) or (has(CHOSEN) and has(REJECTED))


def keys_of(mapping: Record) -> str:
    shown = [f"{key!r:.40}" for key in list(mapping)[:24]] + ["…"] * (len(mapping) > 24)
    return "the keys " + ", ".join(shown) if mapping else "no keys"
