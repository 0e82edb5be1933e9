"""Find the replies in the text of any Jinja template.

Templates rewrite earlier turns, so the renderings of growing prefixes can't be compared. Instead, a marked
copy of the chat is rendered too, and each reply is located in that one text: from the end of the generation
prompt, through the first stop string after the reply's last marker.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from packline.chat.control_strings import control_tokens, forged
from packline.chat.masking.markers import MARKER, THINK_TAGS, MarkedChat, MarkedText, dropped
from packline.chat.masking.unmarking import Unmarking
from packline.chat.templates.base import DATA_KEYS, Chat, Message, Rendered, Watcher, content_as_text
from packline.chat.templates.dialect import Dialect
from packline.chat.templates.jinja import JinjaRenderer, Tools
from packline.chat.templates.probes import EXCHANGES, SYSTEM, word
from packline.chat.templates.turns import Turns
from packline.errors import RecipeError, Rejected
from packline.tokenizers import Tokenizer


class JinjaTemplate:
    def __init__(self, renderer: JinjaRenderer, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        """`stops` are those known beforehand, such as the end token."""
        self._renderer = renderer
        self._dialect = Dialect(renderer)
        self._splits_thinking = any("</think>" in constant for constant in renderer.constants)
        try:
            written = self._text(EXCHANGES, prompt=True)
            self._prints_any_key = word(9) in self._text([each | {word(8): word(9)} for each in EXCHANGES])
            with suppress(Rejected):
                written += self._text([SYSTEM, *EXCHANGES])
            self.controls = control_tokens(
                tokenizer, [written, renderer.literal_text, *renderer.constants, *stops]
            )
            unknown = {*re.findall(r"<[|｜][^\s<>|｜]+[|｜]>", written), *stops} - self.controls.keys()
            self.plain_tags = sorted(tag for tag in unknown if tag.strip())
            self._turns = Turns(self._text, [*self.controls, *self.plain_tags], stops)
            self.stops = self._turns.stops
            self.render(Chat(("user", "assistant"), ["Question", "Answer"]))
        except Rejected as error:
            raise RecipeError(
                f"The chat template fails on a plain question and answer. {error.message} "
                "Set chat.template to one made for this tokenizer, to chatml, or to none for text alone. "
                "If this one ends a reply with ordinary text, list that in chat.stops."
            ) from None

    def _text(
        self,
        messages: Sequence[Message],
        tools: Tools = None,
        *,
        prompt: bool = False,
        watcher: Watcher | None = None,
    ) -> str:
        return self._renderer.text(self._dialect.adapt(messages), tools, prompt=prompt, watcher=watcher)

    def reads(self, key: str) -> bool:
        return key in DATA_KEYS or self._prints_any_key or key in self._renderer.source

    def render(self, chat: Chat, watcher: Watcher | None = None) -> Rendered:
        messages = chat.messages()
        marked = MarkedChat(messages, chat.tools, splits_thinking=self._splits_thinking)
        unmarking = Unmarking(watcher)
        real = self._text(messages, marked.definitions.plain, watcher=watcher)
        text = self._text(marked.messages, marked.definitions.marked, watcher=unmarking)
        if MARKER.sub("", text) != real:
            raise _unplaced("The template rewrites a message in a way that hides where the message ends.")
        if self._splits_thinking:
            for content in chat.contents:
                unmarking.search(content, THINK_TAGS)
        if len(self._turns.tags.findall(real)) != len(self._turns.tags.findall(text)):
            raise forged()
        closer = ""
        if chat.roles[-1] == "assistant":
            closer = self._turns.call_closer if "tool_calls" in messages[-1] else self._turns.closer
        found = MarkedText(marked, text + closer)
        found.require_whole()
        for index, message in enumerate(messages):
            if message["role"] == "tool" and index not in found.extents:
                self._require_printed(messages, index, marked.definitions.plain, real, watcher)
        spans = [
            (found.unmarked(start), found.unmarked(end))
            for start, end in self._spans(chat, marked, found, unmarking)
        ]
        return Rendered(real + closer, spans, found.lost_reasoning)

    def _require_printed(
        self, messages: list[Message], index: int, tools: Tools, real: str, watcher: Watcher | None
    ) -> None:
        """An empty result takes no marker. It was printed if the text would differ without it."""
        try:
            without = self._text(messages[:index] + messages[index + 1 :], tools, watcher=watcher)
        except Rejected:
            return
        if without == real:
            raise dropped(f"the empty result in message {index + 1} (tool)")

    def _spans(
        self, chat: Chat, marked: MarkedChat, found: MarkedText, watcher: Watcher
    ) -> Iterator[tuple[int, int]]:
        replies = [index for index, role in enumerate(chat.roles) if role == "assistant"]
        wanted = set(replies).difference(chat.skipped)
        for index in sorted(wanted):
            # Reasoning alone is a step towards the next reply, but no answer.
            if index not in found.extents or (_is_blank(marked.messages[index]) and index + 1 not in replies):
                raise Rejected("empty_reply", f"Message {index + 1} is an empty reply. Fill it or remove it.")

        def end_of(index: int) -> int | None:
            stop = self._turns.stop.search(found.text, found.extents[index][1])
            return stop.end() if stop else None

        previous_end = 0
        # Some templates join a run of replies into one turn, with one stop.
        for end, run in groupby((index for index in replies if index in found.extents), end_of):
            turn = list(run)
            if not wanted.isdisjoint(turn):
                if end is None:
                    raise _unplaced(f"No stop token follows message {turn[0] + 1}.")
                start = self._start(marked, found, turn, watcher)
                if others := found.messages_within(start, end).difference(turn):
                    inner = f"message {min(others) + 1}" if min(others) >= 0 else "a tool's definition"
                    raise _unplaced(f"The template prints {inner} inside message {turn[0] + 1}.")
                # A blank message takes no marker, so only its stop would show that it is in the span.
                takes_in_blank = turn[0] - 1 not in found.extents and self._turns.stop.search(
                    found.text, start, found.extents[turn[0]][0]
                )
                if (
                    start < previous_end
                    or takes_in_blank
                    or not wanted.issuperset(range(turn[0], turn[-1] + 1))
                ):
                    raise _unplaced(f"The template runs message {turn[0] + 1} together with another.")
                yield start, end
            previous_end = end or previous_end

    def _start(self, marked: MarkedChat, found: MarkedText, turn: list[int], watcher: Watcher) -> int:
        """Where the prompt ends from which the model would write this turn."""
        index, turns = turn[0], self._turns
        first = min(found.extents[each][0] for each in turn)
        marker = found.marker_before(first)
        origin = marker.end() if marker else 0
        lead_in = found.text[origin:first]

        tail, matched = self._prompt_after(marker, marked, index, watcher), 0
        if tail is not None and lead_in.startswith(tail):
            return origin + len(tail)
        # From here on, a reply's own text could pass for a header, or for the rest of a prompt.
        if turns.header:
            watcher.search(lead_in, frozenset([turns.header]))
        if tail is not None:
            matched = self._match(tail, lead_in, watcher)
            # All that may be missing is the end of the generation prompt, such as `<think>`. Or more of it,
            # where this reply gets no header.
            header_follows = turns.header in lead_in[matched:]
            optional = turns.opener.removeprefix(turns.header) if header_follows else turns.opener
            if optional.endswith(tail[matched:]):
                return origin + matched
        # The turn before looks different once this one follows, or there is none. Content can't forge a tag.
        # It is the last header, since a blank reply before this one has no marker.
        at = lead_in.rfind(turns.header) if turns.tags.search(turns.header) else -1
        if at >= 0:
            return origin + at + self._match(turns.opener, lead_in[at:], watcher)
        if (
            tail is not None
            and index - 1 in found.extents
            and marked.messages[index - 1]["role"] != "assistant"
        ):
            return origin + matched
        # With no header at all, a reply that is only text starts where its text does.
        message = marked.messages[index]
        text = MARKER.split(content_as_text(message))[0].lstrip()
        if text and "tool_calls" not in message and lead_in.endswith(text):
            return first - len(text)
        raise _unplaced(f"Message {index + 1} follows no question, and the template gives it no header.")

    def _match(self, prompt: str, text: str, watcher: Watcher) -> int:
        matched = self._turns.match(prompt, text)
        # Another content could continue the match. Whitespace before a content is part of its chat's shape.
        if (piece := self._turns.pieces.match(prompt, matched)) and not piece[0].isspace():
            watcher.search(text[matched:], frozenset([piece[0]]))
        return matched

    def _prompt_after(
        self, marker: re.Match[str] | None, marked: MarkedChat, index: int, watcher: Watcher
    ) -> str | None:
        """The prompt for message `index`, from this marker on."""
        if index == 0:  # templates print a default system prompt only once there is a message
            return None
        try:
            prompt = self._text(
                marked.messages[:index], marked.definitions.marked, prompt=True, watcher=watcher
            )
        except Rejected:  # some chats may not end there
            return None
        if marker is None:
            return prompt
        _, shows, tail = prompt.rpartition(marker[0])
        return tail if shows else None


def _is_blank(reply: Message) -> bool:
    return not (content_as_text(reply).strip() or "tool_calls" in reply or "function_calls" in reply)


def _unplaced(why: str) -> Rejected:
    return Rejected("reply_not_found", f"{why} So it is not certain which tokens to train.")
