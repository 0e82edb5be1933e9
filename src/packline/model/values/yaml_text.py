"""Write a value as a recipe would have it, for `packline init` and for the lines that errors suggest."""

import json
import re
from typing import Any

from packline.errors import printable

_NOT_TEXT = ("true", "false", "null", "yes", "no", "on", "off")  # unquoted, a YAML reader may convert these


def as_yaml(value: Any) -> str:
    """Format a value as one line of YAML, with quotes only where needed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    is_plain = isinstance(value, str) and re.fullmatch(r"(\.{0,2}/|[^\W\d])[\w./-]*", value)
    if is_plain and value.lower() not in _NOT_TEXT:
        return str(value)
    return printable(json.dumps(value, ensure_ascii=False))  # YAML refuses a raw DEL or C1 character
