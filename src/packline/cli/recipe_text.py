"""Write a recipe as YAML with comments, which PyYAML can't do."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from packline.errors import one_line, printable


def recipe_lines(keys: Mapping[str, Any], comments: Mapping[str, str], section: str = "") -> Iterator[str]:
    """Yield the recipe's lines of YAML. `comments` is keyed by dotted names, such as `pack.length`."""
    for key, value in keys.items():
        comment = f" # {one_line(comments[section + key])}" if section + key in comments else ""
        if key == "sources" and not section:
            yield "sources:"
            for source in value:
                lines = recipe_lines(source, comments, "sources.")
                yield from (f"  {' ' if number else '-'} {line}" for number, line in enumerate(lines))
        elif isinstance(value, dict) and not section:
            if value:
                yield f"{key}:{comment}"
            yield from (f"  {line}" for line in recipe_lines(value, comments, f"{key}."))
        else:
            yield f"{key}: {flow(value)}{comment}"


def flow(value: Any) -> str:
    """Format a value as one line of YAML, with quotes only where needed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    is_plain = isinstance(value, str) and re.fullmatch(r"(\.{0,2}/|[^\W\d])[\w./-]*", value)
    if is_plain and value.lower() not in ("true", "false", "null"):
        return str(value)
    return printable(json.dumps(value, ensure_ascii=False))  # YAML refuses a raw DEL or C1 character
