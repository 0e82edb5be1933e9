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
SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction", "preamble")
HISTORIES = ("history", "chat_history")
CHOSEN = ("chosen", "chosen_response", "response_chosen", "chosen_messages", "preferred_output")
DISPREFERRED = (
    *("rejected", "rejected_response", "response_rejected", "rejected_messages"),
    "non_preferred_output",
)
VERDICTS = ("label", "kto_tag")
# Where a prompt's ground truth may be, in order of preference.
TRUTHS = (
    *("ground_truth", "reward_model.ground_truth", "answer", "final_answer", "expected_answer", "target"),
    *("solution", *COMPLETIONS, "label"),
)
TOOL_LISTS = ("tools", "functions")
VARIABLES = ("enable_thinking", "reasoning_effort")  # each is a template variable of the same name
STOP_REASONS = ("finish_reason", "stop_reason", "done_reason")  # say why a model stopped writing
REQUESTS = ("request", "body", "responses_create_params", "input")  # a log may keep the chat in one of these
SPLIT_COLUMN = "split"
IMAGES = (
    *("images", "image", "image_paths", "image_path", "image_files", "image_file"),
    *("image_urls", "image_url"),
)
IMAGE_MARK = "<image>"  # in a message's text, it shows where one of those images belongs

# Keys of a record or of a message.
SWITCHES = ("weight", "loss", "loss_weight", "loss_scale", "train", "loss_mask", "training", "trainable")
REASONING = ("reasoning_content", "thinking", "reasoning")

# Keys of a message.
ROLE_AND_CONTENT = (("role", "content"), ("from", "value"))  # OpenAI's names, and ShareGPT's
CALLS = ("tool_calls", "function_call")
TOOL_TEXTS = ("tool_plan", "function_calls", "functions", "tools")  # some models keep tool data as text
ADDRESSES = ("name", "recipient", "channel")

# Keys of a tool call.
ARGUMENTS = ("arguments", "parameters", "args", "kwargs", "input")

ROLE_ALIASES = {
    **dict.fromkeys(["human", "prompter"], "user"),
    **dict.fromkeys(["gpt", "model", "chatbot", "bot", "agent", "function_call", "tool_call"], "assistant"),
    **dict.fromkeys(["observation", "function", "ipython", "tool_response"], "tool"),
}
CALLING_ROLES = ("function_call", "tool_call")  # the content of such a message is a call

_USUAL_IN_RECORDS = (
    *(*MESSAGES, *PROMPTS, *INPUTS, *COMPLETIONS, *SYSTEMS, *HISTORIES, *CHOSEN, *DISPREFERRED, *VERDICTS),
    *(*TOOL_LISTS, *SWITCHES, *REASONING, *CALLS, "text"),
)
# Every key that a schema may read from a record. The fast path and `Rules.columns_used` rely on this set.
MEANINGFUL = frozenset(
    [
        *(
            *_USUAL_IN_RECORDS,
            *VARIABLES,
            *REQUESTS,
            *STOP_REASONS,
            *IMAGES,
            "chat_template_kwargs",
            "segments",
            "answers",
        ),
        *("instructions", "contents", "steps", "agent", "tool_config", "choices", "candidates", "message"),
        *("config", "previous_response_id"),
    ]
)
# The keys that show a row to be a table's header.
KNOWN = frozenset(
    [
        *(*_USUAL_IN_RECORDS, *ROLE_AND_CONTENT[0], *ROLE_AND_CONTENT[1]),
        *("id", "name", "type", "function", "description", "tool_call_id", "arguments", "parameters"),
    ]
)
# Gemini and Bedrock spell these in camel case.
_OF_APIS = (
    *("function_response", "function_declarations", "parameters_json_schema", "inline_data", "file_data"),
    *("tool_use", "tool_use_id", "tool_result", "tool_spec", "input_schema", "reasoning_text"),
    *("cache_point", "mime_type", "file_uri"),
)
# The keys that are recognized in any letter case, with or without their underscores, at any depth.
_BY_LETTERS = {name.replace("_", ""): name for name in (*MEANINGFUL, *KNOWN, *_OF_APIS)}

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
    "history": HISTORIES,
    "tools": TOOL_LISTS,
    "images": IMAGES,
    "label": VERDICTS,
    "ground_truth": ("ground_truth",),
    "id": ("id",),
    SPLIT_COLUMN: (),
}
JOINABLE_FIELDS = ("prompt", "input", "completion", "reasoning", "chosen", "rejected", "text", "system")
OPTIONAL_FIELDS = ("input", "reasoning", "system", "history", "tools", "images", "id", SPLIT_COLUMN)
# In `columns`, a field may also be named by an alias, such as `question` for `prompt`.
FIELD_NAMED = {
    name: names[0] for names in (MESSAGES, PROMPTS, COMPLETIONS, SYSTEMS, IMAGES) for name in names
} | {name: name for name in MAPPABLE_FIELDS}

ABSENT: Any = object()


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@lru_cache(maxsize=256)
def _spellings(keys: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """Return two maps: from folded name to key, and from each oddly spelled known key to its usual name."""
    by_name = {usual_name(key): key for key in reversed(keys)}
    by_name |= {key: key for key in keys if key in by_name}  # an exact spelling wins
    return by_name, {key: name for name, key in by_name.items() if is_known(name) and key != name}


def usual_name(key: str) -> str:
    """packline's spelling of a key that it knows. Any other key is only folded."""
    return _BY_LETTERS.get(folded(key).replace("_", ""), folded(key))


def is_known(name: str) -> bool:
    return _BY_LETTERS.get(name.replace("_", "")) == name


def odd_spellings(value: Record) -> dict[str, str]:
    """The usual name of each known key that this object spells in another way."""
    return _spellings(tuple(value))[1]


def known_keys(value: Any) -> Any:
    """Rename a dict's known keys to their usual spelling. Any other value is returned unchanged."""
    if type(value) is dict and (renamed := odd_spellings(value)):
        return {renamed.get(key, key): each for key, each in value.items()}
    return value


def key_in(record: Record, column: str) -> str | None:
    return column if column in record else _spellings(tuple(record))[0].get(usual_name(column))


def value_at(record: Any, column: str) -> Any:
    """A column's value, or `ABSENT`. `a.b` is the key `b` inside `a`, and `a.0` is the first item of `a`."""
    if (key := step_in(record, column)) is not None:
        return record[key]
    outer, dot, inner = column.partition(".")
    return value_at(record[key], inner) if dot and (key := step_in(record, outer)) is not None else ABSENT


def step_in(holder: Any, name: str) -> Any:
    """The key or index that a name stands for in an object or a list, or None."""
    if type(holder) is list:
        return int(name) if re.fullmatch("[0-9]{1,9}", name) and int(name) < len(holder) else None
    return key_in(holder, name) if type(holder) is dict else None


def is_missing(value: Any) -> bool:
    """Null and NaN count as missing, since tables and pandas fill their gaps with them."""
    return value is None or value is ABSENT or (type(value) is float and value != value)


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
