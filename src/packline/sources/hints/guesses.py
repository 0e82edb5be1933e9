"""Guess from their names and values which of a record's columns could be its prompt, reply, chat or text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from packline.model.conventions.keys import Record, folded, is_missing, value_at
from packline.model.values.json_values import strings_in
from packline.sources.columns import Columns
from packline.sources.schemas.field_names import Meaning, meaning_of, words_of
from packline.sources.schemas.shapes import ends_on_reply, is_call, is_chat, role_of, structure_in
from packline.sources.schemas.unused import count_words

_NEVER = (Meaning.METADATA, Meaning.ADDRESS, Meaning.MEDIA, Meaning.SWITCH, Meaning.CHOICES, Meaning.SYSTEM)
_BETTER = frozenset(
    [
        "chosen",
        "good",
        "better",
        "best",
        "positive",
        "pos",
        "winner",
        "win",
        "winning",
        "preferred",
        "accepted",
    ]
)
_WORSE = frozenset(
    [
        "rejected",
        "reject",
        "bad",
        "worse",
        "worst",
        "negative",
        "neg",
        "loser",
        "lose",
        "losing",
        "dispreferred",
        "non",
        "wrong",
        "incorrect",
    ]
)
_VERDICT = re.compile(r"better|winner|prefer|safer|choice|chosen|best|label|score|rating|rank")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{4}")
_MOST_LEAVES, _MOST_DEPTH = 64, 4


class _Leaf(NamedTuple):
    path: str
    name: str  # the key that says what it holds
    meaning: Meaning
    value: Any
    words: int = 0  # the most that a record of the sample has here


def paths_in(value: Any) -> list[str]:
    """The paths of an object's values, in the object's order."""
    items = value.items() if type(value) is dict else ()
    return [
        path
        for key, each in items
        for path in [key, *(f"{key}.{inner}" for inner in paths_in(structure_in(each)))]
    ]


def guesses(sample: Sequence[Record], *, has_prompt: bool) -> Iterator[Columns]:
    """Yield the mappings worth trying, with the likeliest first. The sample's records have the same keys."""
    found = {leaf.path: leaf for record in sample for leaf in _leaves(record, "", "", 1)}
    order = {key: number for number, key in enumerate(sample[0])}
    leaves = [
        leaf._replace(words=max(_words(value_at(record, leaf.path)) for record in sample))
        for leaf in sorted(found.values(), key=lambda leaf: order.get(leaf.path.partition(".")[0], 0))
    ][:_MOST_LEAVES]
    asking = [leaf.name for leaf in leaves if leaf.meaning is Meaning.PROMPT]
    has_several = any(leaf.meaning is Meaning.PROMPT and _is_texts(leaf.value) for leaf in leaves)
    if has_several or len(set(asking)) < len(asking):
        return  # several questions, which take a transform
    chats = [leaf for leaf in leaves if is_chat(leaf.value)]
    whole = [leaf for leaf in chats if ends_on_reply(leaf.value)]
    texts = [leaf for leaf in leaves if leaf not in chats and not _is_constant(leaf, sample)]
    if len(texts) > 2 and any(leaf.words > 1 for leaf in texts):  # a lone word is then probably a label
        texts = [
            leaf for leaf in texts if leaf.words > 1 or leaf.meaning is not Meaning.UNKNOWN or _rank(leaf)
        ]

    replies = [leaf for leaf in texts if leaf.meaning is Meaning.REPLY or _rank(leaf)]
    prompts = [leaf for leaf in chats if leaf not in whole] or _prompts(
        [each for each in texts if each not in replies]
    )
    rivals = _rivals(replies + whole)
    if rivals and not any(map(_rank, rivals)) and _has_verdict(sample[0], rivals):
        return  # which side is better differs from record to record, so it takes a transform
    yield from _pairs(rivals, prompts)
    for leaf in whole:
        if len(leaf.value) == 1 and role_of(leaf.value[0]):  # ms-swift saves a text as a lone reply
            yield {"text": f"{leaf.path}.0.{'content' if 'content' in leaf.value[0] else 'value'}"}
        elif _rank(leaf) >= 0:
            yield {"messages": leaf.path}
    if replies:
        replies += [leaf for leaf in texts if leaf.meaning is Meaning.REASONING]
    elif any(leaf.meaning is Meaning.PROMPT or leaf in chats for leaf in prompts):
        replies = [leaf for leaf in leaves if leaf.name.lower() == "label"]
    if chats and not replies:
        replies = [leaf for leaf in texts if leaf.meaning is Meaning.UNKNOWN]
    for reply in sorted(replies + whole * bool(prompts), key=lambda leaf: -leaf.words)[:4]:
        if _rank(reply) >= 0 and has_prompt:
            yield {"completion": reply.path}
        elif _rank(reply) >= 0:
            for prompt in prompts[:2]:
                yield {"prompt": prompt.path, "completion": reply.path}
    # A reply or choices in a form that no column can name would be left behind.
    if not replies and not chats and {Meaning.REPLY, Meaning.CHOICES}.isdisjoint(_named_in(sample[0])):
        yield from _without_names(texts)


def _named_in(record: Record) -> Iterator[Meaning]:
    return (meaning_of(key) for key, value in record.items() if type(value) in (list, dict))


def _leaves(holder: Record, path: str, outer: str, depth: int) -> Iterator[_Leaf]:
    for key, value in holder.items():
        # In `answers.text`, the outer key says what the value is.
        name = outer if outer and folded(key) in ("text", "content", "value") else key
        meaning, here = meaning_of(name), f"{path}{key}"
        if meaning in _NEVER and not (len(key) == 1 and len(holder) <= 3):
            continue
        is_calls = meaning is Meaning.REPLY and type(value) is list and value and all(map(is_call, value))
        if is_chat(parsed := structure_in(value)) or is_calls:
            yield _Leaf(here, name, meaning, parsed)
            continue
        if type(value) is list and value and meaning is Meaning.REPLY:
            value, here = value[0], f"{here}.0"
        if type(value) is dict and depth < _MOST_DEPTH:
            inner = _leaves(value, f"{here}.", name, depth + 1)
            for leaf in inner:
                if meaning is not Meaning.CONTAINER or leaf.meaning is Meaning.REPLY or is_chat(leaf.value):
                    yield leaf
        elif _could_be_said(name, meaning, value):
            yield _Leaf(here, name, Meaning.REPLY if folded(key) == "a" else meaning, value)


def _could_be_said(name: str, meaning: Meaning, value: Any) -> bool:
    if type(value) is str:
        return bool(value.strip()) and not (len(value) < 40 and _DATE.match(value))
    if type(value) is list:
        return bool(value) and all(type(each) is str for each in value) and meaning is not Meaning.LABEL
    is_named = (
        meaning is Meaning.REPLY and _meaning_of_end(name) is Meaning.REPLY
    ) or name.lower() == "label"
    is_verdict = type(value) is bool and words_of(name)[:1] in (("is",), ("has",), ("correct",))
    return is_named and not is_verdict and type(value) is not dict and not is_missing(value)


def _meaning_of_end(name: str) -> Meaning:
    """The meaning of a name's last word. A number under `answer_start` is no answer."""
    return meaning_of("".join(words_of(name)[-1:]))


def _is_texts(value: Any) -> bool:
    return type(value) is list and len(value) > 1 and type(value[0]) is str


def _is_constant(leaf: _Leaf, sample: Sequence[Record]) -> bool:
    """Whether a short value with no telling name is the same in every record, as a data set's name is."""
    is_slight = leaf.meaning is Meaning.UNKNOWN and leaf.words < 2 and len(sample) > 4
    return is_slight and all(value_at(record, leaf.path) == leaf.value for record in sample)


def _words(value: Any) -> int:
    return sum(map(count_words, strings_in(value)))


def _rank(leaf: _Leaf) -> int:
    """1 for a name that marks the better side of a pair, -1 for the worse side, and otherwise 0."""
    words, name = words_of(leaf.name), folded(leaf.name)
    if not _WORSE.isdisjoint(words) or name.endswith("_k"):
        return -1
    return int(not _BETTER.isdisjoint(words) or name.endswith("_j"))


def _prompts(texts: list[_Leaf]) -> list[_Leaf]:
    for meaning in (Meaning.PROMPT, Meaning.PASSAGE, Meaning.UNKNOWN, Meaning.CHOICES, Meaning.LABEL):
        is_label = meaning is Meaning.LABEL
        if found := [leaf for leaf in texts if leaf.meaning is meaning and (leaf.words > 1 or not is_label)]:
            found = [leaf for leaf in found if _meaning_of_end(leaf.name) is meaning] or found
            others = [leaf for leaf in texts if leaf.meaning in (meaning, Meaning.PASSAGE) and leaf.words > 1]
            return [leaf for leaf in found if leaf.words > 1] or others or found
    return []


def _rivals(replies: list[_Leaf]) -> list[_Leaf]:
    """Two replies that may be the sides of a pair, with the better one first if their names say which."""
    ranked = sorted(replies, key=lambda leaf: -_rank(leaf))
    if len(ranked) > 1 and _rank(ranked[-1]) < 0 <= _rank(ranked[0]):
        return [ranked[0], ranked[-1]]
    for leaf in replies:
        if len(alike := [each for each in replies if words_of(each.name) == words_of(leaf.name)]) > 1:
            return alike if len({each.name for each in alike}) > 1 else []
    return []


def _has_verdict(record: Record, rivals: list[_Leaf]) -> bool:
    names = {leaf.name for leaf in rivals}
    return any(_VERDICT.search(folded(key)) for key in record if key not in names)


def _pairs(rivals: list[_Leaf], prompts: list[_Leaf]) -> Iterator[Columns]:
    if len(rivals) != 2:
        return
    for chosen, other in [rivals] if any(map(_rank, rivals)) else [rivals, rivals[::-1]]:
        sides: Columns = {"chosen": chosen.path, "rejected": other.path}
        yield from [{"prompt": prompt.path, **sides} for prompt in prompts[:1]] or [sides]


def _without_names(texts: list[_Leaf]) -> Iterator[Columns]:
    """The readings of a record in which no name stands for a reply."""
    texts = [leaf for leaf in texts if type(leaf.value) in (str, list)]
    texts = [leaf for leaf in texts if leaf.meaning is not Meaning.LABEL or leaf.words > 3] or texts
    likeliest = sorted(texts, key=lambda leaf: (leaf.meaning is not Meaning.PROMPT, -leaf.words))[:2]
    if len(two := sorted(likeliest, key=texts.index)) == 2:
        # Collections of prompts keep them under `prompt`, as the thing to be written.
        asks = [leaf.meaning is Meaning.PROMPT and leaf.name.lower() != "prompt" for leaf in two]
        if all(asks) and two[0].name.lower() == "query":  # beside a question, a query is its answer in SQL
            two.reverse()
        if asks != [False, True]:
            yield {"prompt": two[0].path, "completion": two[1].path}
        if two[0].meaning is not Meaning.PROMPT and two[1].words:
            yield {"prompt": two[1].path, "completion": two[0].path}
    if texts and all(leaf.words and leaf.meaning is not Meaning.PROMPT for leaf in texts):
        prose = [leaf.path for leaf in texts if leaf.words > 1]
        yield {"text": prose if len(prose) > 1 else max(texts, key=lambda leaf: leaf.words).path}
