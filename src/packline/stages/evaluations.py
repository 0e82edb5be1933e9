"""Read the files of `curate.decontaminate`. A run freezes their items when it starts."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from packline.errors import PacklineError, RecipeError, Rejected
from packline.places import Place, place_of
from packline.sources import keys
from packline.sources.formats.base import FileOptions
from packline.sources.formats.detect import detect
from packline.sources.jsonl import parse_line
from packline.sources.keys import ABSENT, Record, key_in, keys_of, known_keys, value_at
from packline.sources.listing import list_files
from packline.sources.messages import role_of
from packline.stages.export import state_of
from packline.stages.manifests import Evaluations
from packline.store.files import digest, read_sealed

if TYPE_CHECKING:
    from packline.recipe.curate import Evaluation

EVALUATIONS = "evaluations"  # the name of the items among a run's manifests

MAX_CHARACTERS = 20_000_000  # every worker holds an index of them all

_USUAL_COLUMNS = (*keys.MESSAGES, *keys.PROMPTS, "turns", "text")


class Item(Struct, frozen=True, array_like=True, gc=False):
    file: int
    line: int
    id: str | None  # as JSON text
    column: str
    text: str
    letters: int  # in a row, that make a match


def find_items(given: list["Evaluation"], folder: str) -> tuple[Evaluations, list[Item]]:
    paths: list[str] = []
    items: list[Item] = []
    characters = 0
    for number, evaluation in enumerate(given):
        key, first = f"curate.decontaminate[{number}]", len(items)
        try:
            if (place_of(evaluation.path, folder) / "dataset_dict.json").state():  # only train would be read
                raise RecipeError(f"{evaluation.path} holds several splits. Give the folder of one.")
            for place, _ in list_files(evaluation.path, folder, format=evaluation.format):
                for item in _items_in(place, len(paths), evaluation):
                    items.append(item)
                    if (characters := characters + len(item.text)) > MAX_CHARACTERS:
                        raise RecipeError(
                            f"{place}, line {item.line}: the items so far have over {MAX_CHARACTERS:,} "
                            "characters. Match fewer columns or files."
                        )
                paths.append(str(place))
        except PacklineError as error:
            raise (RecipeError if type(error) is PacklineError else type(error))(f"{key}: {error}") from None
        if len(items) == first:
            raise RecipeError(f"{key}: {paths[-1]} holds no text to look for. Check the path.")
        if unseen := set(evaluation.match) - {item.column for item in items[first:]}:
            raise RecipeError(f"{key}.match: no record has text under {min(unseen)!r}. Check its spelling.")
    return Evaluations(digest([(item.text, item.letters) for item in items]) if items else "", paths), items


def read_items(place: Place) -> list[Item]:
    if (items := read_sealed(place, list[Item])) is None:
        raise PacklineError(f"{place} is missing or damaged. Start the run again from export.")
    return items


def _items_in(place: Place, file: int, evaluation: "Evaluation") -> Iterator[Item]:
    """An item that was skipped would leak unnoticed, so a bad line stops the run."""
    state_of(place)
    options = FileOptions(evaluation.format, evaluation.encoding, columns=tuple(evaluation.match))
    for number, line in enumerate(detect(place, options).lines(), 1):
        try:
            if not isinstance(line, bytes):
                raise Rejected(*line)
            record = parse_line(line) if line else None
        except Rejected as error:
            raise RecipeError(f"{place}, line {number}: {error.message}") from None
        if record is None:
            continue
        columns = evaluation.match or [name for name in _USUAL_COLUMNS if _texts_under(record, name)][:1]
        found = [(column, text) for column in columns for text in _texts_under(record, column)]
        if not found and not any(value_at(record, column) is not ABSENT for column in columns):
            wanted = " or ".join(map(repr, evaluation.match)) or "a usual key, such as 'question'"
            raise RecipeError(
                f"{place}, line {number}: expected text under {wanted}, but the record has "
                f"{keys_of(record)}. Name the columns to look for in `match`."
            )
        record_id = json.dumps(record[key]) if (key := key_in(record, "id")) else None
        yield from (Item(file, number, record_id, column, text, evaluation.letters) for column, text in found)


def _texts_under(record: Record, column: str) -> list[str]:
    return [text.encode(errors="replace").decode() for text in _texts_in(value_at(record, column)) if text]


def _texts_in(value: Any) -> Iterator[str]:
    """Of a chat, what the user says: a system prompt or a stock reply would match the innocent."""
    if type(value) in (str, int, float):
        yield str(value)
    elif type(value) is list:
        yield from (text for each in value for text in _texts_in(each))
    elif type(value) is dict and (role := role_of(value)):
        message = known_keys(value)
        yield from _texts_in(message.get("content") or message.get("value")) if role == "user" else []
    elif type(value) is dict:
        yield from _texts_in(value["text"] if "text" in value else list(value.values()))
