"""Decide whether a field that no schema used could change what is trained, by its name and its content.

`suspects` looks at a field alone, so that the fast path can use it too. `doubts_about` then compares each
suspect with the example, and clears those that only repeat it.
"""

import json
import re
from collections.abc import Collection, Iterator
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

from packline.errors import Rejected
from packline.model.conventions.keys import IMAGES, folded, known_keys
from packline.model.conventions.media_names import AUDIO_OR_VIDEO_ENDING, IMAGE_ENDING
from packline.model.example import Example, Kind
from packline.model.reasons import MEDIA, UNSUPPORTED, UNUSED_FIELD
from packline.model.values.json_values import strings_in
from packline.sources.json_parsing import as_json
from packline.sources.limits import NOT_TEXT
from packline.sources.schemas.field_names import Meaning, meaning_of, words_of
from packline.sources.schemas.fields import Reading
from packline.sources.schemas.shapes import exchange_keys, is_call, is_tool, role_of, structure_in
from packline.sources.schemas.switches import as_flag


class Beside(Enum):
    """What an unused field stands beside."""

    QUESTION = auto()  # a prompt that is one string, which a data set often leaves for its user to complete
    CHAT = auto()
    TEXT = auto()
    MESSAGE = auto()


class Holds(StrEnum):
    """What a doubtful field seems to hold, in the words of the error."""

    PASSAGE = "text that the prompt may need"
    SYSTEM = "a system prompt"
    CHOICES = "choices"
    REASONING = "reasoning"
    REPLY = "a reply"
    PROSE = "text"
    MESSAGES = "messages"
    CALLS = "tool calls"
    TOOLS = "tool definitions"
    SWITCH = "a switch, a weight or a mask"
    MEDIA = "an image, audio or video"


class Doubt(NamedTuple):
    path: str
    value: Any
    holds: Holds
    in_message: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


# How many words make a value count as text: under a telling name, and under any other.
_PHRASE, _SENTENCE, _PARAGRAPH = 2, 4, 12
_BY_NAME = {
    Meaning.PASSAGE: Holds.PASSAGE,
    Meaning.PROMPT: Holds.PASSAGE,
    Meaning.SYSTEM: Holds.SYSTEM,
    Meaning.REASONING: Holds.REASONING,
    Meaning.REPLY: Holds.REPLY,
}
_SURE_PASSAGES = frozenset(["passage", "passages", "context", "contexts", "article", "story", "paragraph"])
_REFERENCES = frozenset(["answer", "answers", "solution", "target", "truth", "reference", "gold", "correct"])
_EARLIER_FORMS = frozenset(["raw", "original", "orig"])
_TEMPLATE_INPUTS = ("documents", "tool_responses", "tool_results")  # some templates print these themselves
_NOT_SAID = frozenset(["role", "from", "type", "id", "tool_call_id", "source"])

_MEDIA = re.compile(
    rf"data:(image|audio|video)/|{NOT_TEXT}.|/9j/|iVBORw0KGgo|"  # the last two start JPEG and PNG in base64
    rf".{{0,2000}}({IMAGE_ENDING}|{AUDIO_OR_VIDEO_ENDING})"
    r"(\?\S*)?$",
    re.IGNORECASE,
)
_WEB = re.compile("(https?:)?//", re.IGNORECASE)
_LETTERED = re.compile(r"\(?[A-Ja-j][.):]")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}|(?<![\w\-./:@'’=?&%#~+\\])[^\W\d_]")
_MOST_ITEMS = 64  # only this many items of a list are looked at


def count_words(text: str) -> int:
    """The words at the start of a text. Two letters of a script without spaces count as a word."""
    return len(_WORD.findall(text, 0, 600))


def suspects(
    path: str, value: Any, beside: Beside, ignored: Collection[str] = (), in_container: bool = False
) -> Iterator[Doubt]:
    """Yield the field, or the fields inside it, that could change what is trained."""
    name = path.rpartition(".")[2]
    meaning = meaning_of(name)
    if meaning is Meaning.METADATA or value is None or (ignored and folded(path) in ignored):
        return
    if (value := structure_in(value)) in ("", [], {}):
        return
    if beside is Beside.TEXT and name.lower() == "code":  # a task, and the code that solves it
        meaning = Meaning.REPLY
    holds = _holds(name, meaning, value, beside, in_container)
    # A question that is an object may be used in part, so its own fields say more.
    if holds and not (holds is Holds.PASSAGE and meaning is Meaning.PROMPT and type(value) is dict):
        yield Doubt(path, value, holds, beside is Beside.MESSAGE)
    elif type(value) in (dict, list) and meaning is not Meaning.REPLY:
        in_container |= meaning is Meaning.CONTAINER
        for item in value[:_MOST_ITEMS] if type(value) is list else [value]:
            for key, each in item.items() if type(item) is dict else ():
                yield from suspects(f"{path}.{key}", each, beside, ignored, in_container)


def _holds(name: str, meaning: Meaning, value: Any, beside: Beside, in_container: bool) -> Holds | None:
    if meaning is Meaning.SWITCH and not in_container and _is_switch(name, value, beside):
        return Holds.SWITCH
    if type(value) not in (str, list, dict):
        if value is False and beside is Beside.MESSAGE and name == "label":
            return Holds.SWITCH
        is_number = type(value) is not bool and beside is not Beside.TEXT
        if is_number and meaning is Meaning.MEDIA and value and name.lower().endswith("id"):
            return Holds.MEDIA
        return Holds.CHOICES if is_number and meaning is Meaning.CHOICES and not in_container else None
    items = value[:_MOST_ITEMS] if type(value) is list else [value]
    texts = [each for each in items if type(each) is str]
    # A text may be its image's caption. But a web page's text often comes with the addresses of its images.
    may_be_caption = beside is Beside.TEXT and not in_container and folded(name) in IMAGES
    if may_be_caption and any(_MEDIA.match(each) and not _WEB.match(each) for each in strings_in(items)):
        return Holds.MEDIA
    if beside is not Beside.TEXT:
        if (meaning is Meaning.MEDIA and as_flag(value) is None) or any(map(_MEDIA.match, texts)):
            return Holds.MEDIA
        if meaning is Meaning.CHOICES and _lists_choices(name, value):
            return Holds.CHOICES
    if in_container:
        if type(items[0]) is dict and is_tool(items[0]):
            return Holds.TOOLS
        if meaning is Meaning.SYSTEM and len(words_of(name)) > 1 and beside is not Beside.TEXT:
            return Holds.SYSTEM if _words_in(value) >= _SENTENCE else None
        is_passage = beside is not Beside.TEXT and not _SURE_PASSAGES.isdisjoint(words_of(name)[-1:])
        return Holds.PASSAGE if is_passage and _words_in(value) >= _SENTENCE else None
    if name in _TEMPLATE_INPUTS and type(value) is list and beside is not Beside.TEXT:
        return Holds.PASSAGE
    if type(items[0]) is dict and meaning is not Meaning.CONTAINER and (holds := _by_shape(items[0])):
        return holds
    if meaning in _BY_NAME and (beside is not Beside.TEXT or meaning is not Meaning.PASSAGE):
        is_reply_to_text = beside is Beside.TEXT and meaning is Meaning.REPLY
        least = _SENTENCE if is_reply_to_text or meaning is Meaning.PROMPT else _PHRASE
        is_table = meaning is Meaning.PASSAGE and type(value) is list and type(items[0]) in (list, int, float)
        return _BY_NAME[meaning] if is_table or _words_in(value) >= least else None
    if len(texts) > 1 and beside is not Beside.TEXT and all(map(_LETTERED.match, texts)):
        return Holds.CHOICES
    if meaning in (Meaning.LABEL, Meaning.CONTAINER, Meaning.ADDRESS):
        least = _PARAGRAPH if beside is Beside.QUESTION else 0
    elif beside is Beside.TEXT and _EARLIER_FORMS.intersection(words_of(name)):
        least = 0
    else:
        least = _SENTENCE if beside in (Beside.QUESTION, Beside.TEXT) else _PARAGRAPH
    return Holds.PROSE if least and any(count_words(text) >= least for text in texts) else None


def _is_switch(name: str, value: Any, beside: Beside) -> bool:
    if type(value) is str and as_flag(value) is None and not re.fullmatch(r"\s*-?[\d.]+\s*", value):
        return False
    if name.lower() == "loss" and beside is not Beside.MESSAGE and type(value) in (str, int, float):
        return False  # some model's loss on the record, which is a score
    return not (as_flag(value) and words_of(name)[-1] in ("weight", "scale"))


def _lists_choices(name: str, value: Any) -> bool:
    """Whether a field holds choices, and not the options of a request or the one choice that was made."""
    if type(value) is dict and name.lower() == "options":
        return all(len(key) == 1 or key in ("text", "label") for key in value)
    return type(value) is list or not name.lower().endswith(("choice", "option"))


def _by_shape(item: dict[str, Any]) -> Holds | None:
    has_role = role_of(item) or known_keys(item).keys() >= {"role", "content"}
    if has_role or exchange_keys(item):
        return Holds.MESSAGES
    return Holds.TOOLS if is_tool(item) else Holds.CALLS if is_call(item) else None


def _words_in(value: Any) -> int:
    """The words of the longest text in a value."""
    return max(map(count_words, strings_in(value)), default=0)


def beside_of(example: Example, reading: Reading) -> Beside:
    if example.kind in (Kind.TEXT, Kind.SEGMENTS):
        return Beside.TEXT
    return Beside.QUESTION if reading.question else Beside.CHAT


def doubts_about(example: Example, reading: Reading, *, reply_is_named: bool = False) -> list[Doubt]:
    """The unused fields that could change what is trained. `reply_is_named` says that `columns` chose it."""
    beside = beside_of(example, reading)
    found = [
        doubt
        for path, value, in_message, is_harmless in reading.unused()
        if not is_harmless
        for doubt in suspects(path, value, Beside.MESSAGE if in_message else beside, reading.ignored)
    ]
    if not found:
        return found
    letters = [each for each in found if len("".join(words_of(each.name))) == 1]
    if len(letters) == 1 and _words_in(letters[0].value) < _SENTENCE:  # a lone `a` is no choice
        found.remove(letters[0])
    used = _Used(example)
    standing = [each for each in found if not _is_cleared(each, used, beside, reply_is_named)]
    # One choice may occur in the question by chance, so lettered columns stand or fall together.
    if any(each in standing for each in letters):
        standing = [each for each in found if each in standing or each in letters]
    return list({each.path: each for each in reversed(standing)}.values())[::-1]


class _Used:
    """The texts of an example, for comparing with its unused fields. Whitespace makes no difference."""

    def __init__(self, example: Example) -> None:
        self._example, self.messages = example, [each for side in example.sides for each in side]
        self.reply = example.messages[-1].text

    @cached_property
    def prompt(self) -> str:
        return _squeezed(" ".join(each.text for each in self.messages if each.role != "assistant"))

    @cached_property
    def whole(self) -> str:
        calls = [[call.name, call.arguments] for each in self.messages for call in each.tool_calls or []]
        said = [[each.reasoning, each.text, each.result] for each in self.messages]
        printed = [as_json(arguments) for _, arguments in calls]
        return _squeezed(
            " ".join(strings_in([said, calls, printed, json.loads(self._example.tools or "[]")]))
        )

    def is_inside(self, text: str) -> bool:
        """Whether a text holds the whole chat, as a column of formatted chats does."""
        said = (each.text.strip() for each in self.messages if each.role in ("user", "assistant"))
        starts = [_squeezed(each.partition("\n")[0][:100]) for each in said]
        return len(starts) > 1 and all(start in text for start in starts)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _is_cleared(doubt: Doubt, used: _Used, beside: Beside, reply_is_named: bool) -> bool:
    if doubt.holds in (Holds.MEDIA, Holds.SWITCH):
        return False
    if doubt.holds is Holds.CHOICES:
        return all(_squeezed(text) in used.prompt for text in _choices_in(doubt.value))
    texts = list(_said_in(doubt.value))
    if doubt.holds is Holds.REPLY and beside is not Beside.TEXT and not doubt.in_message:
        # Another answer is harmless, unless it may be the fuller one.
        is_reference = not _REFERENCES.isdisjoint(words_of(doubt.name))
        is_shorter = all(len(text) <= len(used.reply) or count_words(text) < _SENTENCE for text in texts)
        if reply_is_named or (is_reference and (beside is Beside.CHAT or is_shorter)):
            return True
    if doubt.holds is Holds.PROSE and beside is Beside.TEXT and sum(map(len, texts)) < len(used.reply):
        return True
    squeezed = list(map(_squeezed, texts))
    is_copy = (bool(texts) or doubt.holds is Holds.MESSAGES) and all(text in used.whole for text in squeezed)
    return is_copy or (len(texts) == 1 and used.is_inside(squeezed[0]))


def _said_in(value: Any) -> Iterator[str]:
    """The strings in a value, without the roles, types and ids around them."""
    if type(value) is dict:
        value = [
            each
            for key, each in value.items()
            if key not in _NOT_SAID and meaning_of(key) is not Meaning.METADATA
        ]
    if type(value) is list:
        for each in value:
            yield from _said_in(each)
    elif type(value) is str:
        yield value


def _choices_in(value: Any) -> Iterator[str]:
    if type(value) is dict and all(type(each) in (int, float) for each in value.values()):
        yield from (key if len(key) > 1 else str(each) for key, each in value.items())  # choices with scores
    elif type(value) in (list, dict):
        for each in value.values() if type(value) is dict else value:
            yield from _choices_in(each)
    elif value is not None:
        yield _LETTERED.sub("", str(value), 1) if _LETTERED.match(str(value)) else str(value)


def rejection(doubts: list[Doubt], more: str = "") -> Rejected:
    """The error for a record's doubtful fields. It has no remedy, since that takes a sample of records."""
    first = next((each for each in doubts if each.holds is Holds.MEDIA), doubts[0])
    shown = as_json(first.value)
    shown = shown if len(shown) <= 80 else f"{shown[:79]}…"
    others = [f"{each.path!r:.60}" for each in doubts if each is not first]
    problem = f"packline does not use {first.path!r:.100}, which seems to hold {first.holds}: {shown}."
    if others:
        problem += f" The same goes for {', '.join(others[:10])}{', …' * (len(others) > 10)}."
    is_for_template = first.name in _TEMPLATE_INPUTS and type(first.value) is list
    reason = MEDIA if first.holds is Holds.MEDIA else UNSUPPORTED if is_for_template else UNUSED_FIELD
    return Rejected(reason, problem + more, field=first.path)
