"""Read the files of `curate.decontaminate`. A run freezes their items when it starts."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from packline.curation.leaks import LeakIndex
from packline.curation.letters import letters_of
from packline.curation.quotes import EvaluationItem, ItemKind
from packline.errors import PacklineError, Problem, RecipeError, Rejected
from packline.model.conventions import keys
from packline.model.conventions.keys import (
    ABSENT,
    IMAGE_MARK,
    Record,
    folded,
    key_in,
    keys_of,
    known_keys,
    value_at,
)
from packline.runs.manifests import Evaluations
from packline.sources.files.base import FileOptions
from packline.sources.files.detect import detect
from packline.sources.finding.hub_datasets import evaluation_files, is_whole_dataset
from packline.sources.finding.listing import list_files, state_of
from packline.sources.schemas.shapes import messages_in, role_of
from packline.storage import Place, place_of
from packline.storage.documents import digest, read_sealed

if TYPE_CHECKING:
    from packline.recipe.curate import Evaluation

EVALUATIONS = "evaluations"  # the name of the items' file, beside the run's manifests

MAX_CHARACTERS = 20_000_000  # in all the items together, since every worker holds an index of them

_USUAL_COLUMNS = (*keys.MESSAGES, *keys.PROMPTS, "turns", "text")
# These patterns are matched against a column's folded name.
_SOLUTIONS = re.compile(
    rf"(\w+_)?({'|'.join(keys.COMPLETIONS)}|reference|rationale|explanation|proof)s?(_text|_code)?"
    r"|code|patch|chosen|gold|ground_truth"
)
_PASSAGES = re.compile(r"passage|article|story|paragraph|context")
_CHOICES = re.compile(r"(answer_)?(choice|option|ending)s?(_?[a-j\d])?|[a-e]|op[a-e]|sol\d|mc\d_targets")

log = logging.getLogger("packline")


class Item(Struct, frozen=True, array_like=True, gc=False):
    file: int
    line: int
    id: str | None  # as JSON text
    column: str
    text: str
    letters: int  # how many consecutive letters make a match
    kind: ItemKind = ItemKind.PROMPT
    choices: tuple[str, ...] = ()  # the options, if the item is a multiple-choice question


def find_items(given: list["Evaluation"], folder: str) -> tuple[Evaluations, list[Item]]:
    paths: list[str] = []
    items: list[Item] = []
    columns: list[list[str]] = []
    characters = 0
    for number, evaluation in enumerate(given):
        key, first = f"curate.decontaminate[{number}]", len(items)
        try:
            for place in _files_of(evaluation, folder):
                for item in _items_in(place, len(paths), evaluation):
                    items.append(item)
                    if (characters := characters + len(item.text)) > MAX_CHARACTERS:
                        raise RecipeError(
                            f"{place}, line {item.line}: the items so far have over {MAX_CHARACTERS:,} "
                            "characters. Name fewer columns in `match`, or give fewer files."
                        )
                paths.append(str(place))
        except PacklineError as error:
            # No work has begun, so a bad file is the recipe's fault. A more specific error keeps its type.
            kind = RecipeError if type(error) is PacklineError else type(error)
            raise kind(*(replace(problem, key=key) for problem in error.problems)) from None
        if len(items) == first:
            raise RecipeError(f"{key}: {paths[-1]} holds no text to look for. Check the path.")
        if unseen := set(evaluation.match) - {item.column for item in items[first:]}:
            raise RecipeError(f"{key}.match: no record has text under {min(unseen)!r}. Check its spelling.")
        counts = Counter(map(_column_name, items[first:]))
        columns.append(list(counts))
        listed = ", ".join(f"{name} ({count:,})" for name, count in counts.items())
        log.info(f"decontaminate: from {evaluation.path}, looking for {listed}")
    return Evaluations(digest(_indexed_items(items), columns) if items else "", paths, columns), items


def _files_of(evaluation: "Evaluation", folder: str) -> list[Place]:
    given = place_of(evaluation.path, folder).pinned()
    if is_whole_dataset(given, evaluation.config):
        return evaluation_files(given, evaluation.config, evaluation.format)
    if (given / "dataset_dict.json").state():  # only train would be read
        raise RecipeError(f"{evaluation.path} holds several splits. Give the folder of one.")
    return [place for place, _ in list_files(evaluation.path, folder, format=evaluation.format)]


def _column_name(item: Item) -> str:
    is_reply = item.kind == ItemKind.REFERENCE and item.column in _USUAL_COLUMNS
    return f"the replies in {item.column}" if is_reply else item.column


def read_items(place: Place) -> list[Item]:
    if (items := read_sealed(place, list[Item])) is None:
        raise PacklineError(f"{place} is missing or damaged. Start the run again from export.")
    return items


def index_of(items: list[Item]) -> LeakIndex:
    return LeakIndex(_indexed_items(items))


def _indexed_items(items: list[Item]) -> list[EvaluationItem]:
    """Convert items for the leak index.

    Records are numbered consecutively, not by line, so that how a file was saved changes no result.
    """
    numbers: dict[tuple[int, int], int] = {}
    records = [numbers.setdefault((item.file, item.line), len(numbers)) for item in items]
    return [
        EvaluationItem(item.text, item.letters, item.kind, item.choices, record, item.file)
        for item, record in zip(items, records, strict=True)
    ]


def _items_in(place: Place, file: int, evaluation: "Evaluation") -> Iterator[Item]:
    """Yield a file's items. A bad line stops the run, since a skipped item would leak unnoticed."""
    state_of(place)  # refuses what is not a plain file
    place.cache()
    options = FileOptions(
        evaluation.format, evaluation.encoding, columns=tuple(evaluation.match), records=evaluation.records
    )
    for number, record in detect(place, options).records():
        if isinstance(record, Rejected):
            raise RecipeError(record.at(place, number))
        columns = evaluation.match or _USUAL_COLUMNS
        if all(value_at(record, column) is ABSENT for column in columns):
            wanted = " or ".join(map(repr, evaluation.match)) or "a usual key, such as 'question'"
            problem = f"expected text under {wanted}, but the record has {keys_of(record)}."
            raise RecipeError(
                Problem(problem, "Name the columns to look for in `match`.", file=str(place), line=number)
            )
        record_id = json.dumps(record[key]) if (key := key_in(record, "id")) else None
        found = (
            _texts_to_match(record, evaluation.match)
            if evaluation.match
            else _default_texts(record, evaluation.letters)
        )
        choices = tuple(text.text for text in _texts_like(record, _CHOICES))
        for column, text, kind in found:
            offered = choices if kind == ItemKind.PROMPT and text not in choices else ()
            yield Item(file, number, record_id, column, text, evaluation.letters, kind, offered)


class _Text(NamedTuple):
    column: str
    text: str
    kind: ItemKind


def _texts_to_match(record: Record, columns: Sequence[str]) -> Iterator[_Text]:
    """Yield the texts in the `match` columns. A chat's replies count only in a column of solutions."""
    for column in columns:
        is_solution = _SOLUTIONS.fullmatch(folded(column))
        for text in _texts_under(record, column):
            if is_solution or text.kind != ItemKind.REFERENCE:
                yield text._replace(kind=ItemKind.REFERENCE) if is_solution else text


def _default_texts(record: Record, letters: int) -> list[_Text]:
    """The default texts: the prompt, and any solutions, passages and choices long enough for a match."""
    texts = next(filter(None, (_texts_under(record, column) for column in _USUAL_COLUMNS)), [])
    others = _texts_like(record, _SOLUTIONS) + _texts_like(record, _PASSAGES)
    if texts and texts[0].column in keys.INSTRUCTIONS:
        # As in a source, Alpaca's input belongs to the instruction before it.
        rest = [each.text for column in keys.INPUTS for each in _texts_under(record, column)]
        texts[0] = texts[0]._replace(text="\n".join([texts[0].text, *rest]))
        others = [each for each in others if each.text not in rest]
    if choices := _texts_like(record, _CHOICES):
        names = "/".join(dict.fromkeys(each.column for each in choices))
        others.append(_Text(names, "\n".join(each.text for each in choices), ItemKind.REFERENCE))
    texts += [each._replace(kind=ItemKind.REFERENCE) for each in others]
    lengths = letters_of([each.text for each in texts]).lengths
    return [
        each
        for each, length in zip(texts, lengths, strict=True)
        if each.kind != ItemKind.REFERENCE or length >= letters
    ]


def _texts_like(record: Record, names: re.Pattern[str]) -> list[_Text]:
    return [text for key in record if names.fullmatch(folded(key)) for text in _texts_under(record, key)]


def _texts_under(record: Record, column: str) -> list[_Text]:
    value, texts = value_at(record, column), []
    has_asked, has_images = False, any(key_in(record, name) for name in keys.IMAGES)
    for role, text in _texts_in(messages_in(value) or value, "user" if column == "turns" else ""):
        if text and role in ("", "user", "assistant"):  # a system prompt is no part of a question
            asking = ItemKind.FOLLOW_UP if role and has_asked else ItemKind.PROMPT
            kind = ItemKind.REFERENCE if role == "assistant" else asking
            has_asked |= role == "user"
            text = text.replace(IMAGE_MARK, "") if has_images else text  # as in a source
            texts.append(_Text(column, text.encode(errors="replace").decode(), kind))
    return texts


def _texts_in(value: Any, role: str) -> list[tuple[str, str]]:
    """A (role, text) pair for each text in a value. A text outside any message gets `role`."""
    if type(value) is list:
        return [text for each in value for text in _texts_in(each, role)]
    if type(value) is not dict:
        return [(role, str(value))] if type(value) in (str, int, float) else []
    if speaker := role_of(value):
        message = known_keys(value)
        parts = _texts_in(
            next(filter(None, map(message.get, ("content", "value", "parts", "message"))), None), speaker
        )
        return [(speaker, "\n".join(text for _, text in parts))]
    if "text" in value or (role and "type" in value):  # a part of a message may be an image
        return _texts_in(value.get("text"), role)
    # A turn may also be written as {"user": ..., "bot": ...}.
    return [text for key, each in value.items() for text in _texts_in(each, key if key == "user" else role)]
