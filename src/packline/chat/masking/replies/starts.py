"""Find where each reply starts in a marked text: at the end of the prompt that the model would be given."""

import re
from typing import Any, NamedTuple

from packline.chat.masking.replies.chat_texts import ChatTexts, unplaced
from packline.chat.masking.replies.markers import MARKER, MarkedText

# Rendering a prompt for every reply would cost the square of a chat's length. So after this many messages,
# and after any tool's result, a reply takes the prompt of an earlier reply in the same situation.
_ALWAYS_RENDERED = 16


class Start(NamedTuple):
    position: int
    missing: str = ""  # the end of the generation prompt that the text lacks, such as `<think>`


class Starts:
    """A prompt's *tail* is the part after its last marker. It holds the generation prompt."""

    def __init__(self, chat: ChatTexts) -> None:
        self._chat, self._turns = chat, chat.habits.turns
        # For each situation: the last tail, and the lengths over which lead-ins are known to match it.
        self._tails: dict[tuple[Any, ...], tuple[str, set[int]]] = {}

    def of(self, found: MarkedText, turn: list[int]) -> Start:
        index, turns = turn[0], self._turns
        first = min(found.extents[each][0] for each in turn)
        marker = found.marker_before(first)
        origin = marker.end() if marker else 0
        lead_in = found.text[origin:first]

        tail, matched = self._tail(found, index, marker, lead_in), 0
        if tail is not None and lead_in.startswith(tail):
            return Start(origin + len(tail))
        # From here on, a reply's own text could pass for a header, or for the rest of a prompt.
        if turns.header:
            self._chat.search(lead_in, frozenset([turns.header]))
        if tail is not None:
            matched = self._match(tail, lead_in)
            # The text may lack only the end of the generation prompt, such as `<think>`. If this reply has no
            # header, the header may be missing too.
            header_follows = turns.header in lead_in[matched:]
            optional = turns.opener.removeprefix(turns.header) if header_follows else turns.opener
            if optional.endswith(tail[matched:]):
                return Start(origin + matched, tail[matched:])
        # Either this is the first turn, or the previous turn renders differently once this one follows. So
        # look for the header, if it has a tag, which content can't forge. Take the last header, since an
        # earlier blank reply has no marker.
        at = lead_in.rfind(turns.header) if turns.tags.search(turns.header) else -1
        if at >= 0:
            matched = self._match(turns.opener, lead_in[at:])
            return Start(origin + at + matched, turns.opener[matched:])
        messages = self._chat.marked.messages
        if tail is not None and index - 1 in found.extents and messages[index - 1].role != "assistant":
            return Start(origin + matched, tail[matched:])
        # With no header at all, a reply that is only text starts where its text does.
        text = MARKER.split(messages[index].text)[0].lstrip()
        if text and not messages[index].tool_calls and lead_in.endswith(text):
            return Start(first - len(text))
        raise unplaced(f"Message {index + 1} follows no question, and the template gives it no header.")

    def _match(self, prompt: str, text: str) -> int:
        matched = self._turns.match(prompt, text)
        # Another content could continue the match. Whitespace before a content is part of its chat's shape.
        if (piece := self._turns.pieces.match(prompt, matched)) and not piece[0].isspace():
            self._chat.search(text[matched:], frozenset([piece[0]]))
        return matched

    def _tail(self, found: MarkedText, index: int, marker: re.Match[str] | None, lead_in: str) -> str | None:
        messages = self._chat.messages
        follows_result = index > 0 and messages[index - 1].role == "tool"
        if not marker or not (follows_result or index > _ALWAYS_RENDERED):
            return self._rendered_tail(found, index, marker)
        between = messages[max(0, found.message_of(marker)) : index]
        keywords = () if follows_result else self._chat.habits.keywords.all_in(messages[index - 1].text)
        situation = (*(each.outline for each in between), *keywords)
        tail: str | None
        tail, lengths = self._tails.get(situation, ("", set()))
        if self._turns.match(tail, lead_in) in lengths:
            return tail
        known, tail = tail, self._rendered_tail(found, index, marker)
        if tail is not None:
            self._tails[situation] = (
                tail,
                {self._turns.match(tail, lead_in), *(lengths if tail == known else ())},
            )
        return tail

    def _rendered_tail(self, found: MarkedText, index: int, marker: re.Match[str] | None) -> str | None:
        if (prompt := self._chat.prompt(index)) is None or marker is None:
            return prompt
        history = found.real[: found.unmarked(marker.end())]
        if prompt.startswith(history):
            return prompt[len(history) :]
        _, shows, tail = self._chat.with_markers(index, prompt=True).rpartition(marker[0])
        return tail if shows else None
