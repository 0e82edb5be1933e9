"""Read the files of `curate.decontaminate`. A run freezes their items when it starts."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from packline.curation.leaks import LeakIndex
from packline.errors import PacklineError, RecipeError, Rejected
from packline.places import Place, place_of
from packline.sources import keys
from packline.sources.chats import text_of
from packline.sources.formats.base import FileOptions
from packline.sources.formats.detect import detect
from packline.sources.jsonl import parse_line
from packline.sources.keys import ABSENT, Record, key_in, keys_of, value_at
from packline.sources.listing import list_files, state_of
from packline.sources.messages import role_of
from packline.sources.prompts import messages_in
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
            # No work has begun, so a bad file is the recipe's fault. Any narrower kind of error stays.
            kind = RecipeError if type(error) is PacklineError else type(error)
            raise kind(f"{key}: {error}") from None
        if len(items) == first:
            raise RecipeError(f"{key}: {paths[-1]} holds no text to look for. Check the path.")
        if unseen := set(evaluation.match) - {item.column for item in items[first:]}:
            raise RecipeError(f"{key}.match: no record has text under {min(unseen)!r}. Check its spelling.")
    return Evaluations(digest([(item.text, item.letters) for item in items]) if items else "", paths), items


def read_items(place: Place) -> list[Item]:
    if (items := read_sealed(place, list[Item])) is None:
        raise PacklineError(f"{place} is missing or damaged. Start the run again from export.")
    return items


def index_of(items: list[Item]) -> LeakIndex:
    return LeakIndex([item.text for item in items], [item.letters for item in items])


def _items_in(place: Place, file: int, evaluation: "Evaluation") -> Iterator[Item]:
    """An item that was skipped would leak unnoticed, so a bad line stops the run."""
    state_of(place)  # refuses what is not a plain file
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
        columns = evaluation.match or _USUAL_COLUMNS
        found = [(column, text) for column in columns for text in _texts_under(record, column)]
        if found and not evaluation.match:
            found = _prompt_among(found, record)
        if all(value_at(record, column) is ABSENT for column in columns):
            wanted = " or ".join(map(repr, evaluation.match)) or "a usual key, such as 'question'"
            raise RecipeError(
                f"{place}, line {number}: expected text under {wanted}, but the record has "
                f"{keys_of(record)}. Name the columns to look for in `match`."
            )
        record_id = json.dumps(record[key]) if (key := key_in(record, "id")) else None
        yield from (Item(file, number, record_id, column, text, evaluation.letters) for column, text in found)


def _prompt_among(found: list[tuple[str, str]], record: Record) -> list[tuple[str, str]]:
    """The first column's texts. As in a source, Alpaca's input belongs to the instruction before it."""
    first = found[0][0]
    rest = [text for column in ("input", "context") for text in _texts_under(record, column)]
    more = rest if first in keys.LEADS else []
    return [(column, "\n".join([text, *more])) for column, text in found if column == first]


def _texts_under(record: Record, column: str) -> list[str]:
    value = value_at(record, column)
    return [text.encode(errors="replace").decode() for text in _texts_in(messages_in(value) or value) if text]


def _texts_in(value: Any) -> list[str]:
    """Of a chat, what the user says: a system prompt or a stock reply would match the innocent."""
    if type(value) is list:
        return [text for each in value for text in _texts_in(each)]
    if type(value) is not dict:
        return [str(value)] if type(value) in (str, int, float) else []
    if role := role_of(value):
        return _texts_in(text_of(value)) if role == "user" else []
    return _texts_in(value["text"] if "text" in value else list(value.values()))
