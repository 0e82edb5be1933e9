"""Suggest the lines of a source that would read some rejected records. Each is tried on a sample first."""

import difflib
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from packline.errors import TO_THE_SOURCE, Rejected, Setting, Words
from packline.model.conventions.keys import (
    ABSENT,
    IMAGES,
    MAPPABLE_FIELDS,
    Record,
    key_in,
    usual_name,
    value_at,
)
from packline.model.example import Example, Kind
from packline.model.reasons import MEDIA, NO_PROMPT, NO_REPLY, NO_SCHEMA, UNSUPPORTED, UNUSED_FIELD, is_reject
from packline.model.values.yaml_text import as_yaml
from packline.sources.columns import Columns, all_named, named_for
from packline.sources.hints.guesses import guesses, paths_in
from packline.sources.rules import Interpreted, Rules
from packline.sources.schemas.base import A_TRANSFORM
from packline.sources.schemas.unused import Doubt, Holds

SAMPLE_SIZE = 20  # of the rejected records, and of the kept ones

_MOST_TRIED, _MOST_SHOWN = 12, 6
_MOST_UNKNOWN_TEXTS = 2  # with more, they are unlikely to all belong in one place
_CONTENT_FIELDS = ("messages", "prompt", "input", "completion", "chosen", "rejected", "text")
_FIELD_FOR = {
    Holds.SYSTEM: "system",
    Holds.REASONING: "reasoning",
    Holds.REPLY: "completion",
    Holds.TOOLS: "tools",
}
_GROWING = ("text", "system", "reasoning", "images")
_FOR_RL = " If these are prompts for reinforcement learning, set task: rl."
_EARLIER = re.compile("hist|prev|prior|earlier|context", re.IGNORECASE)


def may_have_hint(error: Rejected) -> bool:
    is_unused = error.reason in (UNUSED_FIELD, MEDIA, UNSUPPORTED) and bool(error.problem.field)
    return (is_unused or error.reason in (NO_SCHEMA, NO_REPLY, NO_PROMPT)) and not error.problem.remedy


def remedy_for(error: Rejected, rejected: Sequence[Record], kept: Sequence[Record], rules: Rules) -> Words:
    """The remedy for records that have the same keys and the same error."""
    trial = _Trial(rejected, kept)
    doubts = trial.doubts(rules)
    found: dict[str, Rules] = {}
    for tried in islice(_candidates(trial, rules, error.reason, bool(doubts)), _MOST_TRIED):
        if trial.passes(tried):
            # Two orders of the same columns count as one reading.
            found.setdefault(
                repr({field: sorted(named_for(tried.columns, field)) for field in tried.columns}), tried
            )

    words: list[str | Setting] = []
    for number, tried in enumerate(list(found.values())[:_MOST_SHOWN]):
        words += [" or " if number else "If that is what it means, add ", _setting("columns", tried.columns)]
        words += [" with ", _setting("ignore", tried.ignore)] if tried.ignore != rules.ignore else []
    words += [TO_THE_SOURCE, ". "] if found else []
    if doubts and trial.passes(ignoring := _ignoring(rules, doubts)):
        words += ["To train without it, add ", _setting("ignore", ignoring.ignore)]
        words += [". "] if found else [TO_THE_SOURCE, ". "]
    has_prompts_alone = error.reason in (NO_SCHEMA, NO_REPLY) and not kept and not rules.task
    for_rl = [_FOR_RL] if has_prompts_alone and trial.passes(replace(rules, task="rl")) else []
    if not words and error.reason in (NO_REPLY, NO_PROMPT):
        return tuple(each.strip() for each in for_rl)
    return (
        *words,
        "Or name " if words else "For this layout, name ",
        A_TRANSFORM,
        " that builds the chat or text.",
        *for_rl,
    )


class _Trial:
    def __init__(self, rejected: Sequence[Record], kept: Sequence[Record]) -> None:
        self.rejected, self._kept = rejected, kept

    def read(self, rules: Rules) -> list[Interpreted]:
        return [found for record in self.rejected if isinstance(found := _read(rules, record), Interpreted)]

    def doubts(self, rules: Rules) -> list[Doubt]:
        return list({each.path: each for found in self.read(rules) for each in found.doubts}.values())

    def passes(self, rules: Rules) -> bool:
        """Whether these rules keep most of the rejected records and all the others, and leave no doubt."""
        read = self.read(rules)
        if 2 * len(read) < len(self.rejected) or any(each.doubts or _runs_on(each.example) for each in read):
            return False
        others = (_read(rules, record) for record in self._kept)
        return all(
            not each.doubts if isinstance(each, Interpreted) else not is_reject(each.reason)
            for each in others
        )


def _read(rules: Rules, record: Record) -> Interpreted | Rejected:
    try:
        return rules.interpret(record)
    except Rejected as error:
        return error


def _runs_on(example: Example) -> bool:
    """Whether a chat ends with two replies, which are probably alternatives."""
    return all(each.role == "assistant" and each.text for each in example.messages[-2:])


def _candidates(trial: _Trial, rules: Rules, reason: str, has_doubts: bool) -> Iterator[Rules]:
    if has_doubts:
        yield from _completed(trial, rules)
        if trial.read(rules)[0].example.kind != Kind.TEXT:
            return
    elif corrected := _corrected(trial.rejected, rules.columns):
        yield from _completed(trial, replace(rules, columns=corrected))
        return
    for columns in _with_captions(guesses(trial.rejected, has_prompt=reason == NO_REPLY), trial.rejected[0]):
        replaced = _CONTENT_FIELDS if columns.keys() != {"completion"} else ("completion",)
        others = {field: column for field, column in rules.columns.items() if field not in replaced}
        yield from _completed(trial, replace(rules, columns=columns | others))


def _with_captions(found: Iterator[Columns], record: Record) -> Iterator[Columns]:
    """A text beside an image may be that image's caption."""
    has_image = any(key_in(record, name) for name in IMAGES)
    for columns in found:
        yield from [{"completion": columns["text"]}] if has_image and "text" in columns else []
        yield columns


def _corrected(sample: Sequence[Record], columns: Columns) -> Columns | None:
    """The columns with each name that the records lack replaced by the closest that they have, or None."""
    absent = [name for name in all_named(columns) if all(value_at(each, name) is ABSENT for each in sample)]
    closest = {
        name: near[0] for name in absent if (near := difflib.get_close_matches(name, paths_in(sample[0]), 1))
    }
    if not closest:
        return None
    return {
        field: _one_or_list([closest.get(each, each) for each in named_for(columns, field)])
        for field in columns
    }


def _completed(trial: _Trial, rules: Rules) -> Iterator[Rules]:
    """Yield the rules, extended in each way that makes use of the fields that they leave in doubt."""
    if not (doubts := trial.doubts(rules)):
        yield rules
        return
    first = next(each for each in trial.read(rules) if each.doubts)
    order = list(dict.fromkeys(path for record in trial.rejected for path in paths_in(record)))
    switches = [each for each in doubts if each.holds is Holds.SWITCH and not each.in_message]
    # Text under an unknown name may come before the reply, or be the reasoning that leads to it.
    prose = [each for each in doubts if each.holds is Holds.PROSE] if first.example.kind != Kind.TEXT else []
    if len(prose) > _MOST_UNKNOWN_TEXTS:
        return
    has_prose = bool(prose) and first.example.kind == Kind.CHAT
    for prose_is_reasoning in [False, True][: 1 + has_prose]:
        added: dict[str, list[Doubt]] = {}
        for doubt in (each for each in doubts if each not in switches):
            if doubt.path not in order or not (field := _field_for(doubt, first, prose_is_reasoning)):
                return
            added.setdefault(field, []).append(doubt)
        if added:
            yield _ignoring(replace(rules, columns=_extended(rules.columns, added, first, order)), switches)


def _field_for(doubt: Doubt, read: Interpreted, prose_is_reasoning: bool) -> str | None:
    if read.example.kind == Kind.TEXT:
        return "text" if type(doubt.value) is str and doubt.holds is not Holds.MEDIA else None
    if doubt.holds is Holds.PROSE and prose_is_reasoning:
        return "reasoning"
    if doubt.holds in (Holds.PASSAGE, Holds.PROSE, Holds.CHOICES):
        return "prompt" if read.reading.question else "system"
    if doubt.holds is Holds.MEDIA:
        return None if re.search("audio|video|sound|speech", doubt.name, re.IGNORECASE) else "images"
    if doubt.holds is Holds.MESSAGES:
        return "history" if _EARLIER.search(doubt.path) else None
    return _FIELD_FOR.get(doubt.holds)


def _extended(
    columns: Columns, added: dict[str, list[Doubt]], read: Interpreted, order: list[str]
) -> Columns:
    columns = dict(columns)
    for field, doubts in added.items():
        new = sorted((each.path for each in doubts), key=order.index)
        if field == "prompt":
            asked = list(dict.fromkeys(named_for(columns, field) + read.reading.question))
            choices = [each.path for each in doubts if each.holds is Holds.CHOICES]
            more = [path for path in new if path not in choices]
            # An instruction leads into its text, while a question follows its passage.
            leads = "instruction" in asked[0].lower()
            new = [*(asked + more if leads else more + asked), *sorted(choices, key=order.index)]
            columns.pop("input", None)
        elif field in _GROWING:  # these add to what the record has already
            names = ["text"] if field == "text" else MAPPABLE_FIELDS[field]
            own = named_for(columns, field) or [
                each for each in order if usual_name(each) in names and each not in new
            ]
            new = sorted(own + new, key=lambda path: order.index(path) if path in order else 0)
        columns[field] = _one_or_list(new if field in ("prompt", *_GROWING) else new[:1])
    return columns


def _one_or_list(names: list[str]) -> str | list[str] | None:
    return names if len(names) > 1 else next(iter(names), None)


def _ignoring(rules: Rules, doubts: list[Doubt]) -> Rules:
    return replace(rules, ignore=[*rules.ignore, *(each.path for each in doubts)]) if doubts else rules


def _setting(key: str, value: object) -> Setting:
    return Setting(key, f"`{key}: {as_yaml(_with_numbers(value))}`", value)


def _with_numbers(value: object) -> object:
    """Give a column that has only a number as that number, which needs no quotes."""
    if isinstance(value, dict):
        return {field: _with_numbers(each) for field, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return int(value) if isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,3}", value) else value
