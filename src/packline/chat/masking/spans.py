"""Find the replies in the text of any Jinja template.

Templates rewrite earlier turns, so the renderings of growing prefixes can't be compared. Instead, a marked
copy of the chat is rendered too, and each reply is located in that one text: from the end of the generation
prompt, through the first stop string after the reply's last marker.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from packline.chat.control_strings import control_tokens, forged
from packline.chat.masking.holes import find_holes
from packline.chat.masking.markers import MARKER, THINK_TAGS, MarkedChat, MarkedText, dropped
from packline.chat.masking.unmarking import Unmarking
from packline.chat.templates.base import MessageDict, Rendered, Watcher
from packline.chat.templates.dialect import Dialect
from packline.chat.templates.jinja import JinjaRenderer, Tools
from packline.chat.templates.probes import EXCHANGES, PLAIN_CHAT, SYSTEM, word
from packline.chat.templates.turns import Turns
from packline.errors import RecipeError, Rejected
from packline.model.example import Example, Message
from packline.model.keys import TOOL_TEXTS
from packline.tokenizers import Tokenizer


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
            self._turns = Turns(self._probe, [*self.controls, *self.plain_tags], stops)
            self.stops = self._turns.stops
            self.render(PLAIN_CHAT)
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

    def render(
        self, chat: Example, skipped: Collection[int] = (), watcher: Watcher | None = None
    ) -> Rendered:
        if "tool_plan" not in self._renderer.source:
            chat = replace(chat, messages=list(map(_with_plan_as_reasoning, chat.messages)))
        marked = MarkedChat(chat.messages, chat.tools, splits_thinking=self._splits_thinking)
        given, given_marked = self._dialect.adapt(chat.messages), self._dialect.adapt(marked.messages)
        unmarking = Unmarking(watcher)
        real = self._renderer.text(given, marked.definitions.plain, watcher=watcher)
        text = self._renderer.text(given_marked, marked.definitions.marked, watcher=unmarking)
        if MARKER.sub("", text) != real:
            raise _unplaced("The template rewrites a message in a way that hides where the message ends.")
        if self._splits_thinking:
            for message in chat.messages:
                unmarking.search(message.content or "", THINK_TAGS)
        if len(self._turns.tags.findall(real)) != len(self._turns.tags.findall(text)):
            raise forged()
        closer, last = "", chat.messages[-1]
        if last.role == "assistant":
            closer = self._turns.call_closer if last.tool_calls else self._turns.closer
        found = MarkedText(marked, text + closer)
        found.require_whole()
        for index, message in enumerate(chat.messages):
            if message.role == "tool" and index not in found.extents:
                self._require_printed(given, index, marked.definitions.plain, real, watcher)
        spans = [
            (found.unmarked(start), found.unmarked(end))
            for start, end in self._spans(marked, given_marked, found, skipped, unmarking)
        ]
        holes = []
        for index, message in enumerate(chat.messages):
            if message.parts_off:
                if (own := find_holes(message, real, found.ends_of_content(index))) is None:
                    raise _unplaced(f"The template rewrites a part of message {index + 1}.")
                holes += own
        return Rendered(real + closer, spans, found.lost_reasoning, holes)

    def _require_printed(
        self, given: list[MessageDict], index: int, tools: Tools, real: str, watcher: Watcher | None
    ) -> None:
        """Reject the chat if removing this empty tool result, which has no marker, changes nothing."""
        try:
            without = self._renderer.text(given[:index] + given[index + 1 :], tools, watcher=watcher)
        except Rejected:
            return
        if without == real:
            raise dropped(f"the empty result in message {index + 1} (tool)")

    def _spans(
        self,
        marked: MarkedChat,
        given: list[MessageDict],
        found: MarkedText,
        skipped: Collection[int],
        watcher: Watcher,
    ) -> Iterator[tuple[int, int]]:
        """Yield each reply's span. `given` has the marked messages in the form that the template gets."""
        replies = [index for index, message in enumerate(marked.messages) if message.role == "assistant"]
        wanted = set(replies).difference(skipped)
        for index in sorted(wanted):
            # A reply that has only reasoning is allowed only if another reply follows it directly.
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
                start = self._start(marked, given, found, turn, watcher)
                if others := found.messages_within(start, end).difference(turn):
                    inner = f"message {min(others) + 1}" if min(others) >= 0 else "a tool's definition"
                    raise _unplaced(f"The template prints {inner} inside message {turn[0] + 1}.")
                # A blank message has no marker, so only its stop string shows that the span includes it.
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

    def _start(
        self,
        marked: MarkedChat,
        given: list[MessageDict],
        found: MarkedText,
        turn: list[int],
        watcher: Watcher,
    ) -> int:
        """Return where this turn's span starts: at the end of the prompt that the model would be given."""
        index, turns = turn[0], self._turns
        first = min(found.extents[each][0] for each in turn)
        marker = found.marker_before(first)
        origin = marker.end() if marker else 0
        lead_in = found.text[origin:first]

        tail, matched = self._prompt_after(marker, given[:index], marked.definitions.marked, watcher), 0
        if tail is not None and lead_in.startswith(tail):
            return origin + len(tail)
        # From here on, a reply's own text could pass for a header, or for the rest of a prompt.
        if turns.header:
            watcher.search(lead_in, frozenset([turns.header]))
        if tail is not None:
            matched = self._match(tail, lead_in, watcher)
            # The text may lack only the end of the generation prompt, such as `<think>`. If this reply has no
            # header, the header may be missing too.
            header_follows = turns.header in lead_in[matched:]
            optional = turns.opener.removeprefix(turns.header) if header_follows else turns.opener
            if optional.endswith(tail[matched:]):
                return origin + matched
        # Either this is the first turn, or the previous turn renders differently once this one follows. So
        # look for the header, if it has a tag, which content can't forge. Take the last header, since an
        # earlier blank reply has no marker.
        at = lead_in.rfind(turns.header) if turns.tags.search(turns.header) else -1
        if at >= 0:
            return origin + at + self._match(turns.opener, lead_in[at:], watcher)
        if tail is not None and index - 1 in found.extents and marked.messages[index - 1].role != "assistant":
            return origin + matched
        # With no header at all, a reply that is only text starts where its text does.
        message = marked.messages[index]
        text = MARKER.split(message.text)[0].lstrip()
        if text and not message.tool_calls and lead_in.endswith(text):
            return first - len(text)
        raise _unplaced(f"Message {index + 1} follows no question, and the template gives it no header.")

    def _match(self, prompt: str, text: str, watcher: Watcher) -> int:
        matched = self._turns.match(prompt, text)
        # Another content could continue the match. Whitespace before a content is part of its chat's shape.
        if (piece := self._turns.pieces.match(prompt, matched)) and not piece[0].isspace():
            watcher.search(text[matched:], frozenset([piece[0]]))
        return matched

    def _prompt_after(
        self, marker: re.Match[str] | None, earlier: list[MessageDict], tools: Tools, watcher: Watcher
    ) -> str | None:
        """Render the prompt for a reply to the `earlier` messages, and return the part after `marker`."""
        if not earlier:  # templates print a default system prompt only once there is a message
            return None
        try:
            prompt = self._renderer.text(earlier, tools, prompt=True, watcher=watcher)
        except Rejected:  # the template may refuse a chat that ends here
            return None
        if marker is None:
            return prompt
        _, shows, tail = prompt.rpartition(marker[0])
        return tail if shows else None


def _with_plan_as_reasoning(message: Message) -> Message:
    """Cohere keeps the reasoning before a call under `tool_plan`, which only its own templates print."""
    if not message.other_keys or message.reasoning or not message.other_keys.get("tool_plan"):
        return message
    other_keys = dict(message.other_keys)
    return replace(message, reasoning=other_keys.pop("tool_plan"), other_keys=other_keys)


def _is_blank(reply: Message) -> bool:
    return not (reply.text.strip() or reply.tool_calls or "function_calls" in (reply.other_keys or {}))


def _unplaced(why: str) -> Rejected:
    return Rejected("reply_not_found", f"{why} So it is not certain which tokens to train.")
