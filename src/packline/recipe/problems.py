"""Say what is wrong with a recipe: where, what was found, and the nearest thing that would work."""

import difflib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from packline.errors import Problem, RecipeError, Setting, words_in

Key = tuple[str | int, ...]

_MOST_PROBLEMS = 20

# For each of pydantic's types of error, what was expected.
_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text (put it in quotes)",
    "string_too_short": "text that is not empty",
    "string_too_long": "at most {max_length} characters",
    "string_pattern_mismatch": "a name made of letters, digits, spaces, dots, dashes and underscores",
    "list_type": "a list, with a dash before each item",
    "too_short": "at least one item",
    "dict_type": "keys with values",
    "greater_than_equal": "at least {ge:,}",
    "less_than_equal": "at most {le:,}",
    "less_than": "less than {lt:,}",
}


@contextmanager
def explained(
    model: type[BaseModel], place: Callable[[Key], Problem] = lambda _: Problem("")
) -> Iterator[None]:
    """Turn a failed validation into a `RecipeError` with one line for each problem.

    `place` gives the file and line of a key, and any words that go before the key.
    """
    try:
        yield
    except ValidationError as error:
        # A missing key comes last, since it often follows from a misspelled one.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
        lines = []
        for problem in problems:
            where, (key, said) = place(problem["loc"]), _describe(model, problem)
            lines.append(replace(where, text=(*words_in(where.text), Setting(key), sentence(said))))
        raise RecipeError(*list(dict.fromkeys(lines))[:_MOST_PROBLEMS]) from None


def sentence(text: str) -> str:
    """Add a full stop, unless the text ends with a question such as "Did you mean…?"."""
    return text if text.endswith("?") else f"{text}."


def one_of(found: Any, choices: Collection[str]) -> str:
    near = difflib.get_close_matches(str(found).lower(), choices, n=1)
    suggestion = f". Did you mean {near[0]}?" if near else ""
    return f"{found!r:.80} is not one of: {', '.join(choices)}{suggestion}"


_FREE_FORM = frozenset(["where", "args", "columns", "ignore", "special_tokens"])  # keys of a source


def takes_text(model: type[BaseModel], key: Key) -> bool:
    """Whether a string given for this key is used as it is, rather than parsed as YAML."""
    kind = _type_at(model, key)
    takes_any = key[:2] == ("chat", "variables") or not _FREE_FORM.isdisjoint(key[2:3])
    is_share = _type_at(model, key[:-1]) == dict[str, float]
    if get_origin(kind) in (dict, list) or takes_any or is_share:
        return False
    return kind is None or any(each is str or get_origin(each) is Literal for each in _nested(kind))


def _describe(model: type[BaseModel], problem: ErrorDetails) -> tuple[str, str]:
    """Return the name of the key that is wrong, and the rest of the sentence about it."""
    key, kind, found = problem["loc"], problem["type"], problem["input"]
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
    if key[:2] == ("engine", "conf"):  # never show these values
        return "engine.conf", ": expected Spark's settings by name, each with text, a number, true or false"
    if kind in ("extra_forbidden", "invalid_key"):
        return name, f" is not a known key. {_nearest_key(model, key)}"
    if kind == "missing":
        needed = [each for each, field in _fields(_type_at(model, key)).items() if field.is_required()]
        return ".".join([name, *needed[:1]]), " is missing. Add it"
    if kind == "literal_error":
        choices = [each for each in _nested(_type_at(model, key)) if isinstance(each, str)]
        return name, f": {one_of(found, choices)}"
    if kind == "value_error":
        return name, f": {problem['ctx']['error']}"
    if kind == "model_type":
        wanted = f"keys below it, such as `{next(iter(_fields(_type_at(model, key))))}:`"
    else:
        wanted = _WANTED[kind].format(**problem.get("ctx", {})) if kind in _WANTED else problem["msg"]
    shown = (
        "keys" if isinstance(found, dict) else "a list" if isinstance(found, list) and found else repr(found)
    )
    return name, f": expected {wanted}, found {shown:.80}"


def _nearest_key(model: type[BaseModel], key: Key) -> str:
    here, wrong = list(_fields(_type_at(model, key[:-1]))), str(key[-1]).lower()
    elsewhere = [
        f"{section}.{wrong}"
        for section, field in _fields(model).items()
        if wrong in _fields(field.annotation)
    ]
    near = difflib.get_close_matches(wrong, here, n=1) or ([wrong] if wrong in _fields(model) else elsewhere)
    if not near:
        return f"The keys here are: {', '.join(here)}"
    return f"Did you mean {near[0]}{'' if near[0] in here or elsewhere else ', at the top level'}?"


def _fields(kind: Any) -> dict[str, Any]:
    """A section's fields, by their keys in the YAML. Any other type has none."""
    if get_origin(kind) is UnionType:  # a section that may be absent
        kind = get_args(kind)[0]
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {}
    return {field.alias or name: field for name, field in kind.model_fields.items()}


def _type_at(kind: Any, key: Key) -> Any:
    """The type that the model declares at `key`, or None."""
    for part in key:
        if get_origin(kind) is list:
            kind = get_args(kind)[0]
        else:
            kind = getattr(_fields(kind).get(str(part)), "annotation", None)
    return kind


def _nested(kind: Any) -> list[Any]:
    """List a type and all its arguments, recursively, down to a `Literal`'s values."""
    return [kind, *(inner for argument in get_args(kind) for inner in _nested(argument))]
