"""Read a recipe's YAML, with the line of each key, and apply overrides to it."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from packline.errors import Problem, RecipeError
from packline.recipe.problems import Key, takes_text

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """Reads scalars as YAML 1.2 does: `1e-3` is a number, `0512` is not octal, `no` and dates are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[Key, int]]:
    """Return the recipe's keys, and the line number of each key."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"{path}: {error.strerror}. Give the path of a YAML recipe.") from None
    if len(data) > MAX_BYTES:
        raise RecipeError(f"{path} is over {MAX_BYTES >> 20} MiB. Give the recipe, not the data.")
    lines: dict[Key, int] = {}
    try:
        loader = _Loader(data)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise _error(path, 1, "a recipe holds keys: name, sources, tokenizer, pack and output.")
        _note_lines(path, root, (), lines)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        if space := re.search(rb"(?m)(^[ -]*|:)\xc2\xa0", data):  # as pasted from a web page
            line = data.count(b"\n", 0, space.start()) + 1
            raise _error(path, line, "a no-break space.", "Make it a plain one.") from None
        # The error's own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _error(
            path,
            line,
            f"not valid YAML ({error.problem}).",
            "Indent with spaces, and quote a value that starts with {, * or @, or holds ': '.",
        ) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise _error(path, line, "not UTF-8 text.", "Save the recipe as UTF-8.") from None
    except (RecursionError, ValueError, TypeError, LookupError, AttributeError):  # such as `!!bool maybe`
        raise RecipeError(f"{path}: a value is nested too deeply, or can't be read. Simplify it.") from None


def _error(path: Path, line: int, text: str, remedy: str = "") -> RecipeError:
    return RecipeError(Problem(text, remedy, file=str(path), line=line))


def _note_lines(path: Path, node: yaml.Node, key: Key, lines: dict[Key, int]) -> None:
    if len(key) > MAX_DEPTH or len(lines) > MAX_VALUES:
        raise _error(
            path,
            node.start_mark.line + 1,
            f"the recipe is over {MAX_DEPTH} levels deep or has over {MAX_VALUES:,} values.",
            "Check its YAML aliases.",
        )
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(name.value), name, value) for name, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, value, value) for index, value in enumerate(node.value)]
    for name, start, value in children:
        line = start.start_mark.line + 1
        if (*key, name) in lines:
            raise _error(path, line, f"{name} is also set on line {lines[*key, name]}.", "Keep one.")
        lines[*key, name] = line
        _note_lines(path, value, (*key, name), lines)


def apply_overrides(model: type[BaseModel], keys: dict[str, Any], overrides: Mapping[str, Any]) -> list[Key]:
    """Set dotted keys, such as `pack.length` or `sources.0.path`, and return them.

    A string is read as YAML unless its key takes text, so "4096" is a length and "2024" stays a name.
    "null" unsets any key.
    """
    changed = []
    for dotted, value in overrides.items():
        # Spark's settings have dots of their own.
        parts = dotted.split(".", 2) if dotted.startswith("engine.conf.") else re.findall(r"[^.[\]]+", dotted)
        key: Any = tuple(int(part) if part.isdecimal() else part for part in parts)
        try:
            if isinstance(value, str) and (value == "null" or not takes_text(model, key)):
                value = yaml.load(value, _Loader)
            parent: Any = keys
            for part in key[:-1]:
                # A copy, since YAML aliases share what they point at.
                child = parent[part] if isinstance(parent, list) else parent.get(part)
                parent[part] = copy.copy(child) or {}
                parent = parent[part]
            parent[key[-1]] = copy.deepcopy(value)
        except (yaml.YAMLError, ValueError, RecursionError):
            raise RecipeError(f"The value given for {dotted} is not valid YAML. Quote it.") from None
        except (LookupError, TypeError, AttributeError):
            raise RecipeError(
                f"The recipe has no {dotted!r} to set. Name a key such as pack.length or sources.0.path."
            ) from None
        changed.append(key)
    return changed
