"""Any Jinja chat template: learn its habits from probes, and turn chats into samples with it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from packline.chat.control_strings import control_tokens
from packline.chat.masking.replies.chat_texts import ChatTexts, Habits
from packline.chat.masking.replies.markers import MarkedChat, definitions
from packline.chat.masking.replies.spans import Rendering, has_sequel, is_blank
from packline.chat.masking.replies.splitting import samples_of
from packline.chat.masking.replies.starts import Starts
from packline.chat.masking.replies.unmarking import Unmarking
from packline.chat.templates.base import Fits, Rendered, Watcher
from packline.chat.templates.dialect import Dialect
from packline.chat.templates.jinja import JinjaRenderer, Tools
from packline.chat.templates.model_code import prepared_tools, prints_given_tools
from packline.chat.templates.probes import EXCHANGES, PLAIN_CHAT, SYSTEM, word
from packline.chat.templates.reasoning import Reasoning
from packline.chat.templates.turns import Turns
from packline.chat.train_on import Training
from packline.errors import RecipeError, Rejected
from packline.model.conventions.keys import TOOL_TEXTS
from packline.model.conventions.thoughts import THOUGHT_TAGS
from packline.model.example import Example, Message
from packline.model.values.strings import Finder
from packline.tokenizers import Tokenizer

# A longer chat is rendered only as far as it might fit in a row. Some templates, such as gpt-oss's, take time
# by the square of a chat's length.
_ALWAYS_WHOLE = 1024
_KEYWORD = re.compile(r"(?=.*[^\W\d_]{3})(?=.*\W).{4,40}")  # not a plain word, and not only punctuation


class JinjaTemplate:
    def __init__(self, renderer: JinjaRenderer, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        """`stops` are the stop strings that are known beforehand, such as the end token."""
        self._renderer, self._tokenizer, self._known_stops = renderer, tokenizer, stops
        self._dialect = Dialect(renderer)
        self._splits_thinking = any("</think>" in constant for constant in renderer.constants)
        try:
            written = self._probe(EXCHANGES, prompt=True)
            with_key = [replace(each, other_keys={word(8): word(9)}) for each in EXCHANGES]
            self._prints_any_key = word(9) in self._probe(with_key)
            with suppress(Rejected):
                written += self._probe([SYSTEM, *EXCHANGES])
            self.controls = control_tokens(
                tokenizer, [written, renderer.literal_text, *renderer.constants, *stops]
            )
            unknown = {*re.findall(r"<[|｜][^\s<>|｜]+[|｜]>", written), *stops} - self.controls.keys()
            self.plain_tags = sorted(tag for tag in unknown if tag.strip())
            turns = Turns(self._probe, [*self.controls, *self.plain_tags], stops)
            self.stops = turns.stops
            self._reasoning = Reasoning(self._probe, renderer.source, turns.opener)
            keywords = Finder(list(filter(_KEYWORD.fullmatch, renderer.constants)))
            self._habits = Habits(renderer, self._dialect, turns, self._reasoning, keywords)
            self.render(PLAIN_CHAT, Training(frozenset([1])))
        except Rejected as error:
            raise RecipeError(
                f"The chat template fails on a plain question and answer. {error.message} "
                "Set chat.template to one made for this tokenizer, to chatml, or to none for text alone. "
                "If this one ends a reply with ordinary text, list that in chat.stops."
            ) from None

    def with_variables(self, variables: Mapping[str, Any]) -> "JinjaTemplate":
        # A variable may change the generation prompt or a stop, so all of that is learned again.
        return JinjaTemplate(self._renderer.with_variables(variables), self._tokenizer, self._known_stops)

    def _probe(self, messages: Sequence[Message], tools: Tools = None, *, prompt: bool = False) -> str:
        return self._renderer.text(self._dialect.adapt(messages), tools, prompt=prompt)

    def reads(self, key: str) -> bool:
        return key in TOOL_TEXTS or self._prints_any_key or key in self._renderer.source

    @cached_property
    def thinking_switch(self) -> str | None:
        for name in ("enable_thinking", "thinking") if self._reasoning.is_off else ():
            with suppress(RecipeError):
                if not self.with_variables({name: True})._reasoning.is_off:
                    return name
        return None

    def render(
        self, chat: Example, training: Training, watcher: Watcher | None = None, fits: Fits | None = None
    ) -> list[Rendered]:
        if watcher and self._reasoning.has_channel:
            for message in chat.messages:
                watcher.search(message.text, THOUGHT_TAGS)
        messages, tools = self._reasoning.adapt(chat.messages), prepared_tools(self._renderer, chat.tools)
        if chat.is_prompt:
            return [Rendered(self._probe(messages, definitions(tools).plain, prompt=True), [], [])]
        chat, count = Example(messages, tools=tools), len(messages)
        if count > _ALWAYS_WHOLE:
            horizon = max(_ALWAYS_WHOLE, self._horizon(chat, fits))
            count = min((index + 1 for index in training.replies if index >= horizon), default=count)
            chat = replace(chat, messages=messages[:count])
            training = training._replace(replies=training.replies.intersection(range(count)))
        *earlier, last = self._samples_by_any_means(chat, training, watcher, fits)
        return [*earlier, last._replace(is_partial=count < len(messages))]

    def _samples_by_any_means(
        self, chat: Example, training: Training, watcher: Watcher | None, fits: Fits | None
    ) -> list[Rendered]:
        if not watcher:
            with suppress(Rejected):
                return self._samples(chat, training, None, fits)
        return self._samples(chat, training, Unmarking(watcher), fits)

    def _samples(
        self, chat: Example, training: Training, unmarking: Unmarking | None, fits: Fits | None
    ) -> list[Rendered]:
        tools = definitions(chat.tools, are_marked=not prints_given_tools(self._renderer))
        marked = MarkedChat(chat.messages, tools, splits_thinking=self._splits_thinking)
        texts = ChatTexts(self._habits, chat.messages, marked, unmarking)
        whole = Rendering.of(texts, Starts(texts), len(chat.messages))
        whole.require_whole()
        if (lost := whole.lost & training.replies) and (
            joined := _with_thoughts_joined(chat, training, lost)
        ):
            return self._samples(*joined, unmarking, fits)
        return samples_of(whole, training, partial(self._horizon, chat, fits))

    def _horizon(self, chat: Example, fits: Fits | None, last_sample: str | None = None) -> int:
        """The position from which no reply can fit in a row, since its prompt alone is too long."""
        replies = [index for index, role in enumerate(chat.roles) if role == "assistant"]
        count, tools = 16, definitions(chat.tools).plain
        if fits and not (last_sample and fits(last_sample)):
            while count < len(replies):
                with suppress(Rejected):
                    earlier = list(map(_at_its_shortest, chat.messages[: replies[count]]))
                    if not fits(self._probe(earlier, tools, prompt=True)):
                        return replies[count]
                count += count // 4
        return len(chat.messages)


def _at_its_shortest(message: Message) -> Message:
    """The message without all that a template may drop from an earlier turn."""
    if message.role != "assistant":
        return message
    content = None if message.tool_calls else message.text.rpartition("</think>")[2]
    return replace(message, content=content, parts=None, reasoning=None)


def _with_thoughts_joined(
    chat: Example, training: Training, lost: set[int] | frozenset[int]
) -> tuple[Example, Training] | None:
    """Move each reply that has only reasoning into the reply after it, since it can't end a sample."""
    messages = list(chat.messages)
    thoughts = {
        index
        for index in training.replies
        if is_blank(messages[index]) and has_sequel(messages, index) and index + 1 in training.replies
    }
    if thoughts.isdisjoint(lost):
        return None
    for index in sorted(thoughts):
        both = filter(None, [messages[index].reasoning, messages[index + 1].reasoning])
        messages[index + 1] = replace(messages[index + 1], reasoning="\n\n".join(both) or None)
    kept = [index for index in range(len(messages)) if index not in thoughts]
    replies = frozenset(new for new, old in enumerate(kept) if old in training.replies)
    return replace(chat, messages=[messages[index] for index in kept]), training._replace(replies=replies)
