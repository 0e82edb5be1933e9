"""Guess the `columns` line that would make a record fit a schema."""

import json
import re
from typing import Any

from packline.errors import Setting, Words
from packline.model.keys import COMPLETIONS, PROMPTS, Record, folded
from packline.sources.schemas.base import A_TRANSFORM
from packline.sources.schemas.messages import role_of


def remedy_for(record: Record) -> Words:
    transform = ("name ", A_TRANSFORM, " that builds the chat or text.")
    if not (guesses := _guesses(record)):
        return ("For this layout, ", *transform)
    words: list[str | Setting] = ["If that is what they mean, add "]
    for columns in guesses:
        is_last = columns is guesses[-1]
        line = f"`columns: {_yaml(columns)}`" + " to the source" * is_last
        words += [Setting("columns", line, columns), ". Or " if is_last else " or "]
    return (*words, *transform)


def _guesses(record: Record) -> list[dict[str, str]]:
    values = {
        key: _parsed(value) for key, value in record.items() if not re.search(r"(^|_|uu?)id$", folded(key))
    }
    if chats := [
        key for key, value in values.items() if type(value) is list and value and all(map(role_of, value))
    ]:
        return [{"messages": chats[0]}]
    sizes = {
        key: len(str(value)) for key, value in values.items() if type(value) in (str, int, float, list, dict)
    }
    texts = [key for key in sizes if type(values[key]) is str and values[key].strip()]
    prompts, completions = (
        [key for key in texts if not set(names).isdisjoint(folded(key).split("_"))]
        for names in (PROMPTS, COMPLETIONS)
    )
    if not texts or (not (prompts and completions) and max(sizes, key=sizes.__getitem__) not in texts):
        return []
    longest = sorted(texts, key=sizes.__getitem__, reverse=True)
    best = sorted(list(dict.fromkeys(prompts[:1] + completions[:1] + longest))[:2], key=texts.index)
    if len(best) == 2 and best[0] in completions and best[1] not in completions:
        best.reverse()
    both = [{"prompt": best[0], "completion": best[1]}] if len(best) == 2 else []
    return both if prompts and completions and both else [*both, {"text": longest[0]}]


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if type(value) is str and re.match(r"\s*\[\s*\{", value) else value
    except (ValueError, RecursionError):
        return value


def _yaml(columns: dict[str, str]) -> str:
    def spelled(key: str) -> str:
        is_plain = re.fullmatch(r"[1-9]\d*|[^\W\d]\w*", key) and key.lower() not in ("true", "false", "null")
        return key if is_plain else json.dumps(key[:200])

    return "{" + ", ".join(f"{field}: {spelled(key)}" for field, key in columns.items()) + "}"
