"""The keys that packline recognizes, with their aliases, and key lookups that ignore letter case."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

Record = dict[str, Any]

# Keys of a record. The first name in each group is packline's own, and the rest are its aliases.
MESSAGES = ("messages", "conversations", "conversation")
INSTRUCTIONS = ("prompt", "instruction", "question", "query", "problem")  # an input may follow these
PROMPTS = (*INSTRUCTIONS, "user", "human", "input", "inputs")
INPUTS = ("input", "context")
COMPLETIONS = (
    *("completion", "output", "response", "answer", "solution", "assistant"),
    *("target", "targets", "outputs"),
)
SYSTEMS = ("system", "system_prompt")
CHOSEN = ("chosen", "chosen_response", "preferred_output")
DISPREFERRED = ("rejected", "rejected_response", "non_preferred_output")
VERDICTS = ("label", "kto_tag")
TOOL_LISTS = ("tools", "functions")
CHOICES = ("choices", "options")
UNSUPPORTED = ("documents", "chat_template_kwargs")  # ignoring these would train on something else
SPLIT_COLUMN = "split"

# Keys of a record or of a message.
MEDIA = ("images", "image", "audios", "audio", "videos", "video")
SWITCHES = ("weight", "loss", "loss_weight", "train", "loss_mask", "training", "trainable")
REASONING = ("reasoning_content", "thinking", "reasoning")

# Keys of a message.
ROLE_AND_CONTENT = (("role", "content"), ("from", "value"))  # OpenAI's names, and ShareGPT's
CALLS = ("tool_calls", "function_call")
TOOL_TEXTS = ("tool_plan", "function_calls", "functions", "tools")  # some models keep tool data as text
ADDRESSES = ("name", "recipient", "channel")
REASONING_BLOCKS = ("reasoning_details", "thinking_blocks")
UNSUPPORTED_IN_MESSAGE = (
    "tool_responses",
    "tool_results",
    "train_detail",
    "training_detail",
    "parts",
    "result",
)

# Keys of a tool call.
ARGUMENTS = ("arguments", "parameters", "args", "kwargs", "input")

ROLE_ALIASES = {
    "human": "user",
    **dict.fromkeys(["gpt", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function", "ipython"], "tool"),
}

_FOUND_IN_RECORDS = (
    *(*MESSAGES, *PROMPTS, *INPUTS, *COMPLETIONS, *SYSTEMS, *CHOSEN, *DISPREFERRED, *VERDICTS, *TOOL_LISTS),
    *(*MEDIA, *SWITCHES, *REASONING, *CALLS, "text", "history", "documents"),
)
# Every key that could change a record's example. The fast path and `Rules.columns_used` rely on this set.
MEANINGFUL = frozenset([*_FOUND_IN_RECORDS, *CHOICES, *UNSUPPORTED])
# The keys that are recognized in any letter case, at any depth.
KNOWN = frozenset(
    [
        *(*_FOUND_IN_RECORDS, *ROLE_AND_CONTENT[0], *ROLE_AND_CONTENT[1]),
        *("id", "name", "type", "function", "description", "tool_call_id", "arguments", "parameters"),
    ]
)

# Each field that a source's `columns` can fill, and the keys of the record that are then ignored.
MAPPABLE_FIELDS = {
    "messages": (*MESSAGES, *PROMPTS, *COMPLETIONS, "text"),
    "prompt": (*MESSAGES, *PROMPTS, *INPUTS, "text"),
    "completion": (*COMPLETIONS, *CHOSEN, *DISPREFERRED, "text"),
    "chosen": CHOSEN,
    "rejected": DISPREFERRED,
    "text": (*MESSAGES, *COMPLETIONS, *CHOSEN, *DISPREFERRED),
    "input": INPUTS,
    "reasoning": REASONING,
    "system": SYSTEMS,
    "history": ("history",),
    "tools": TOOL_LISTS,
    "id": ("id",),
    SPLIT_COLUMN: (),
}
OPTIONAL_FIELDS = ("input", "reasoning", "system", "history", "tools", "id", SPLIT_COLUMN)
# In `columns`, a field may also be named by an alias, such as `question` for `prompt`.
FIELD_NAMED = {name: names[0] for names in (MESSAGES, PROMPTS, COMPLETIONS, SYSTEMS) for name in names} | {
    name: name for name in MAPPABLE_FIELDS
}

ABSENT: Any = object()


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@lru_cache(maxsize=64)
def _spellings(keys: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """Return two maps: from folded name to key, and from each oddly spelled known key to its usual name."""
    by_name = {folded(key): key for key in reversed(keys)}
    by_name |= {key: key for key in keys if key in by_name}  # an exact spelling wins
    return by_name, {key: name for name, key in by_name.items() if name in KNOWN and key != name}


def known_keys(value: Any) -> Any:
    """Rename a dict's known keys to their usual spelling. Any other value is returned unchanged."""
    if type(value) is dict and (renamed := _spellings(tuple(value))[1]):
        return {renamed.get(key, key): each for key, each in value.items()}
    return value


def key_in(record: Record, column: str) -> str | None:
    return column if column in record else _spellings(tuple(record))[0].get(folded(column))


def value_at(record: Record, column: str) -> Any:
    """A column's value, or `ABSENT`. `a.b` means the key `b` inside `a`, unless a key is named `a.b`."""
    if (key := key_in(record, column)) is not None:
        return record[key]
    outer, dot, inner = column.partition(".")
    holder = value_at(record, outer) if dot else None
    return value_at(holder, inner) if type(holder) is dict else ABSENT


def outer_keys(column: str) -> list[str]:
    """The keys of a record in which `value_at` may find a column: `a.b` gives `a.b` and `a`."""
    return [column, column.partition(".")[0]]


def names_a_schema(names: Collection[str]) -> bool:
    """Whether these folded names are enough for a chat, a text, a completion or a pair."""

    def has(group: Collection[str]) -> bool:
        return any(name in names for name in group)

    return (
        has([*MESSAGES, "text"]) or (has(PROMPTS) and has(COMPLETIONS)) or (has(CHOSEN) and has(DISPREFERRED))
    )


def keys_of(mapping: Record) -> str:
    shown = [f"{key!r:.40}" for key in list(mapping)[:24]] + ["…"] * (len(mapping) > 24)
    return "the keys " + ", ".join(shown) if mapping else "no keys"
