"""Write a recipe as YAML with comments, which PyYAML can't do."""

from collections.abc import Iterator, Mapping
from typing import Any

from packline.errors import one_line
from packline.model.values.yaml_text import as_yaml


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
            yield f"{key}: {as_yaml(value)}{comment}"
