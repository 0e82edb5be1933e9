"""Learn how a template prints reasoning, and give it each reply's reasoning in a form that it reads."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from msgspec.structs import replace

from packline.chat.templates.probes import CALL, QUESTION, REPLY, TOOLS, word
from packline.chat.templates.turns import Render
from packline.errors import Rejected
from packline.model.conventions.thoughts import CLOSING_TAG_OF, ENDS_AN_OPEN_THOUGHT
from packline.model.example import Message
from packline.model.reasons import BAD_CONTENT, CUT_OFF, UNSUPPORTED


class Frame(NamedTuple):
    """What a model writes before and after its thought."""

    opening: str
    closing: str

    @property
    def tags(self) -> tuple[str, str]:
        return self.opening.strip(), self.closing.strip()

    def is_open_after(self, text: str) -> bool:
        return text.rfind(self.tags[0]) > text.rfind(self.tags[1])


# Some templates never print a last reply's thought, since they are written for inference alone. DeepSeek-R1's
# and some of Gemma 4's are examples. They still name the closing tag, or their prompt has the opening one.
_THINK = Frame("<think>\n", "\n</think>\n\n")
_FRAMES = (_THINK, Frame("<|channel>thought\n", "\n<channel|>"))

_THOUGHT = word(7)


class Tagged(NamedTuple):
    """A reply's text, taken apart at its think tags."""

    opening: str
    thought: str
    closing: str
    answer: str


def tagged(text: str) -> Tagged | None:
    """Take apart a text that starts with a thought. A text that only mentions a tag gives None."""
    start = text.lstrip()
    for opening, closing in CLOSING_TAG_OF.items():
        if start.startswith(opening):
            thought, closed, answer = start.removeprefix(opening).partition(closing)
            return Tagged(opening, thought.strip(), closing, answer.lstrip("\r\n ")) if closed else None
    thought, closed, answer = text.partition("</think>")
    if closed and "<think>" not in thought and ENDS_AN_OPEN_THOUGHT.match(text, len(thought)):
        return Tagged("", thought.strip(), closed, answer.lstrip("\r\n "))
    return None


class Reasoning:
    """The template is probed only when a chat needs the answer."""

    def __init__(self, render: Render, source: str, opener: str) -> None:
        """`opener` is the generation prompt."""
        self._render, self._reads_plan = render, "tool_plan" in source
        self.frame = next(
            (each for each in _FRAMES if each.tags[1] in source or each.tags[0] in opener), None
        )
        self.is_off = self.frame is not None and self.frame.tags[1] in opener
        self._prints = cache(self._probe_field)
        self._takes_tags = cache(self._probe_tags)

    @cached_property
    def has_channel(self) -> bool:
        """Whether the model has a place of its own for reasoning. If not, think tags are ordinary text."""
        return self.frame is not None or self._prints(is_call=False)

    def can_train(self, reply: Message) -> bool:
        """Whether the reply's reasoning would be in a sample that ends with this reply."""
        return self.can_frame or self._prints(is_call=bool(reply.tool_calls))

    @property
    def can_frame(self) -> bool:
        return self.frame is not None and not self.is_off

    @cached_property
    def prints_text_beside_call(self) -> bool:
        """Whether the template prints that text in a last reply. gpt-oss's prints it as reasoning."""
        return word(8) in self._text(replace(CALL, content=word(8)))

    def adapt(self, messages: Sequence[Message]) -> list[Message]:
        return [self._adapt(each, n) if each.role == "assistant" else each for n, each in enumerate(messages)]

    def _adapt(self, reply: Message, index: int) -> Message:
        # Cohere keeps the reasoning before a call under `tool_plan`, which only its own templates print.
        if (
            reply.other_keys
            and reply.other_keys.get("tool_plan")
            and not (self._reads_plan or reply.reasoning)
        ):
            other_keys = dict(reply.other_keys)
            reply = replace(reply, reasoning=other_keys.pop("tool_plan"), other_keys=other_keys)
        if (found := tagged(reply.text)) and self.has_channel:
            reply = self._without_tags(reply, found, index)
        elif _is_unclosed(reply) and self.has_channel:
            problem = f"Message {index + 1} starts a thought and never closes it, so it was probably cut off."
            raise Rejected(CUT_OFF, problem, "Remove the record.")
        if reply.tool_calls and reply.reasoning and reply.text and self._has_one_text_for_calls:
            thought = "\n\n".join(filter(str.strip, [reply.reasoning, reply.text]))
            reply = _with(reply, index, thought, "")
        return reply

    def _without_tags(self, reply: Message, found: Tagged, index: int) -> Message:
        is_call = bool(reply.tool_calls)
        has_answer = is_call or bool(found.answer.strip())  # if not, the checks for empty replies must see it
        if reply.reasoning is None and has_answer and self._takes_tags(found.opening, found.closing, is_call):
            return reply
        given = (reply.reasoning or "").strip()
        if given and found.thought not in ("", given):
            if not found.opening:  # the answer only mentions the tag
                return reply
            problem = (
                f"Message {index + 1} has one reasoning in a field, and another in {found.opening} tags."
            )
            raise Rejected(BAD_CONTENT, problem, "Keep one of them.")
        return _with(reply, index, reply.reasoning if given else found.thought, found.answer)

    @cached_property
    def _has_one_text_for_calls(self) -> bool:
        both = replace(CALL, content=word(8), reasoning=_THOUGHT)
        return not self._text(both) and self.prints_text_beside_call and self._prints(is_call=True)

    def _probe_field(self, *, is_call: bool) -> bool:
        return _THOUGHT in self._text(replace(CALL if is_call else REPLY, reasoning=_THOUGHT))

    def _probe_tags(self, opening: str, closing: str, is_call: bool) -> bool:
        """Whether these tags may stay in a reply's text, because they mean reasoning to this template."""
        if not self._prints(is_call=False):
            return self.can_frame and self.frame is _THINK and (opening, closing) == _THINK.tags
        reply = CALL if is_call else REPLY
        in_text = replace(reply, content=f"{opening}\n{_THOUGHT}\n{closing}\n\n{reply.text}")
        as_tags, as_field = self._text(in_text), self._text(replace(reply, reasoning=_THOUGHT))
        return closing == "</think>" and "".join(as_tags.split()) == "".join(as_field.split())

    def _text(self, reply: Message) -> str:
        try:
            return self._render([QUESTION, reply], TOOLS if reply.tool_calls else None)
        except Rejected:
            return ""


def _is_unclosed(reply: Message) -> bool:
    return not (reply.switched_off or reply.in_prompt) and reply.text.lstrip().startswith(
        tuple(CLOSING_TAG_OF)
    )


def _with(reply: Message, index: int, reasoning: str | None, text: str) -> Message:
    if reply.parts_off:
        problem = f"Message {index + 1} has parts that are switched off, and reasoning among its text."
        raise Rejected(UNSUPPORTED, problem, "Move the reasoning to reasoning_content.")
    content = text or (None if reply.tool_calls else "")
    return replace(reply, content=content, parts=None, reasoning=reasoning or None)
