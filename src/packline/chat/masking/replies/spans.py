"""Find the replies in one rendering of a chat, under any Jinja template.

Templates rewrite earlier turns, so the renderings of growing prefixes can't be compared. Instead, a marked
copy of the chat is rendered too, and each reply is located in that one text: from the end of the generation
prompt, through the first stop string after the reply's last marker.
"""

from collections.abc import Iterator, Set
from functools import cached_property
from itertools import groupby

from packline.chat.control_strings import forged
from packline.chat.masking.holes import find_holes
from packline.chat.masking.replies.chat_texts import ChatTexts, unplaced
from packline.chat.masking.replies.markers import MarkedText
from packline.chat.masking.replies.starts import Starts
from packline.chat.templates.base import RARE, Rendered, ReplyEnd, Span, dropped
from packline.chat.templates.reasoning import tagged
from packline.errors import Rejected
from packline.model.example import Message, images_in
from packline.model.reasons import EMPTY_REPLY


class Rendering:
    """One text of a chat's first `count` messages."""

    def __init__(self, chat: ChatTexts, starts: Starts, count: int, marked_text: str) -> None:
        self.chat, self._starts, self.count = chat, starts, count
        self._found = MarkedText(chat.marked, count, marked_text)
        self.text = self._found.real

    @staticmethod
    def of(chat: ChatTexts, starts: Starts, count: int) -> "Rendering":
        turns, last = chat.habits.turns, chat.messages[count - 1]
        closer = "" if last.role != "assistant" else turns.call_closer if last.tool_calls else turns.closer
        return Rendering(chat, starts, count, chat.with_markers(count) + closer)

    def require_whole(self) -> None:
        """Reject the chat if the template left out more than what an earlier reply may lose."""
        chat, found = self.chat, self._found
        tags = chat.habits.turns.tags
        if len(tags.findall(self.text)) != len(tags.findall(found.text)):
            raise forged()
        found.require_whole(may_lose_call_text=lambda: chat.habits.reasoning.prints_text_beside_call)
        messages = chat.messages[: self.count]
        empty = (n for n, each in enumerate(messages) if each.role == "tool" and n not in found.extents)
        # One result of each kind is tried, since each try renders the chat up to there.
        kinds = {tuple(each.role for each in messages[n - 1 : n + 2]): n for n in reversed(list(empty))}
        for index in sorted(kinds.values()):
            if not chat.is_printed(index):
                raise dropped(f"the empty result in message {index + 1} (tool)")

    @cached_property
    def lost(self) -> set[int]:
        """The replies that lack reasoning or text here, and would have it at the end of a sample."""
        found, can_train = self._found, self.chat.habits.reasoning.can_train
        return {n for n in found.lost_reasoning if can_train(self.chat.messages[n])} | found.lost_call_text

    def follows_prompt(self, index: int) -> bool:
        """Whether the text before this reply is what inference would give the model."""
        habits, prompt = self.chat.habits, self.chat.prompt(self.first_of_turn(index))
        if prompt and habits.reasoning.is_off and self._has_thought(index):
            # The prompt ends with an empty thought, and the reply's own thought takes its place.
            prompt = prompt.removesuffix(habits.turns.opener.removeprefix(habits.turns.header))
        return prompt is None or self.text.startswith(prompt)

    def _has_thought(self, index: int) -> bool:
        return bool(_thought_of(self.chat.messages[index])) and index not in self._found.lost_reasoning

    def first_of_turn(self, index: int) -> int:
        return self._turn_of.get(index, [index])[0]

    def up_to(self, index: int) -> "Rendering":
        """The text that ends with this reply, as the model would write it after its prompt."""
        own = self if index + 1 == self.count else Rendering.of(self.chat, self._starts, index + 1)
        if index in own._turn_of and (index in own.lost or not own.follows_prompt(index)):
            own = Rendering(self.chat, self._starts, own.count, own._joined_to_prompt(own._turn_of[index]))
        if own is not self:
            own.require_whole()
        return own

    def _joined_to_prompt(self, turn: list[int]) -> str:
        """Put the last turn after its real prompt, with a thought that is opened once and closed once."""
        index, found, reasoning = turn[0], self._found, self.chat.habits.reasoning
        if self.chat.prompt(index) is None:
            return found.text
        start, missing = self._starts.of(found, turn)
        prompt, completion = self.chat.with_markers(index, prompt=True), found.text[start:]
        thought = _thought_of(self.chat.marked.messages[index])
        opening, closing = reasoning.frame or ("", "")
        is_open = reasoning.frame is not None and reasoning.frame.is_open_after(prompt.rpartition(RARE)[2])
        if self._has_thought(index):
            return (prompt if is_open else prompt.removesuffix(missing)) + completion
        # An empty thought in the completion gives way to the real one.
        answer = completion.lstrip().removeprefix(opening.strip()).lstrip().removeprefix(closing.strip())
        if thought and reasoning.can_frame:
            return prompt + ("" if is_open else opening) + thought + closing + answer.lstrip("\n")
        return prompt + (closing if is_open and closing.strip() not in completion else "") + completion

    def sample(self, trained: Set[int], *, everything: bool, after: int | None = None) -> Rendered:
        """The sample that trains these replies.

        With `everything`, it trains all but the other replies, from the end of the reply `after`.
        """
        found, messages = self._found, self.chat.messages
        if not everything:
            spans = list(self._spans(trained))
        else:
            earlier = [(0, found.unmarked(self._end(after)))] if after is not None else []
            first = 0 if after is None else after + 1
            others = {n for n in range(first, self.count) if messages[n].role == "assistant"} - trained
            spans = [*earlier, *self._spans(others)]
        ends = [
            ReplyEnd(found.unmarked(end), bool(messages[turn[-1]].tool_calls))
            for end, turn in self._turns
            if end is not None and turn[-1] in trained
        ]
        holes = []
        for index in (n for n in sorted(trained) if messages[n].parts_off):
            if (own := find_holes(messages[index], self.text, found.ends_of_content(index))) is None:
                raise unplaced(f"The template rewrites a part of message {index + 1}.")
            holes += own
        if lost := found.lost_call_text & trained:
            raise dropped(f"the text in message {min(lost) + 1} (assistant)")
        lost_reasoning = not found.lost_reasoning.isdisjoint(trained)
        return Rendered(
            self.text, spans, ends, holes, lost_reasoning, images=len(images_in(messages[: self.count]))
        )

    @cached_property
    def _turns(self) -> list[tuple[int | None, list[int]]]:
        """Where each turn ends, and its replies. Some templates join a run of replies, with one stop."""
        found, stop = self._found, self.chat.habits.turns.stop

        def end_of(index: int) -> int | None:
            match = stop.search(found.text, found.extents[index][1])
            return match.end() if match else None

        roles = (each.role for each in self.chat.messages[: self.count])
        replies = (n for n, role in enumerate(roles) if role == "assistant" and n in found.extents)
        return [(end, list(turn)) for end, turn in groupby(replies, end_of)]

    @cached_property
    def _turn_of(self) -> dict[int, list[int]]:
        return {index: turn for _, turn in self._turns for index in turn}

    def _end(self, index: int) -> int:
        end = next((end for end, turn in self._turns if turn[-1] == index), None)
        if end is None:
            raise unplaced(f"No stop token follows message {index + 1}.")
        return end

    def _spans(self, wanted: Set[int]) -> Iterator[Span]:
        found, messages = self._found, self.chat.messages
        for index in sorted(wanted):
            if index not in found.extents or (is_blank(messages[index]) and not has_sequel(messages, index)):
                raise Rejected(EMPTY_REPLY, f"Message {index + 1} is an empty reply. Fill it or remove it.")

        previous_end = 0
        for end, turn in self._turns:
            if not wanted.isdisjoint(turn):
                if end is None:
                    raise unplaced(f"No stop token follows message {turn[0] + 1}.")
                start = self._starts.of(found, turn).position
                if others := found.messages_within(start, end).difference(turn):
                    inner = f"message {min(others) + 1}" if min(others) >= 0 else "a tool's definition"
                    if messages[turn[-1]].tool_calls and messages[turn[-1]].text.strip():
                        inner += ", between a call and the text beside that call,"
                    raise unplaced(f"The template prints {inner} inside message {turn[0] + 1}.")
                # A blank message has no marker, so only its stop string shows that the span includes it.
                takes_in_blank = turn[0] - 1 not in found.extents and self.chat.habits.turns.stop.search(
                    found.text, start, found.extents[turn[0]][0]
                )
                is_all_wanted = all(n in wanted for n in range(turn[0], turn[-1] + 1))
                if start < previous_end or takes_in_blank or not is_all_wanted:
                    raise unplaced(f"The template runs message {turn[0] + 1} together with another.")
                yield found.unmarked(start), found.unmarked(end)
            previous_end = end or previous_end


def is_blank(reply: Message) -> bool:
    return not (reply.tool_calls or reply.text.strip() or "function_calls" in (reply.other_keys or {}))


def has_sequel(messages: list[Message], index: int) -> bool:
    """Whether another reply follows this one directly. Only then may a reply have nothing but reasoning."""
    return index + 1 < len(messages) and messages[index + 1].role == "assistant"


def _thought_of(reply: Message) -> str:
    found = None if reply.reasoning else tagged(reply.text)
    return found.thought if found else (reply.reasoning or "").strip()
