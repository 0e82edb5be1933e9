"""Split a chat into as few samples as will do, where one rendering would lose something that is trained.

Qwen3's template prints only the reasoning after the last question, so two reasoned replies make two samples:

    question 1  ⟦thought 1  answer 1⟧
    question 1   answer 1   question 2  ⟦thought 2  answer 2⟧

Samples are made from the end. Each ends with the last reply that is still untrained, and also trains the
replies before it, as far back as they are whole and follow their real prompts.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from packline.chat.masking.replies.spans import Rendering
from packline.chat.templates.base import Rendered
from packline.chat.train_on import Training
from packline.errors import Rejected
from packline.model.reasons import TOO_LARGE

MOST_CHARACTERS = 1 << 27  # in all the samples of one chat, which can grow with the square of its length
_ALL_CHECKED = 8  # up to this many replies, each is compared with its prompt
_FEW_REPLIES = 16  # it costs little to make a sample of each, even if all are too long

# Given a sample's text, returns the position from which the chat's replies are sure not to fit in a row.
Horizon = Callable[[str], int]


def samples_of(whole: Rendering, training: Training, horizon: Horizon) -> list[Rendered]:
    trained, everything, split_turns = training
    if split_turns == "never":
        if whole.count - 1 in whole.lost & trained:
            whole = whole.up_to(whole.count - 1)
        sample = whole.sample(trained - whole.lost, everything=everything)
        return [sample._replace(lost_reasoning=sample.lost_reasoning or bool(whole.lost & trained))]
    pending = sorted(trained)
    if whole.lost.isdisjoint(trained) and (split_turns == "auto" or _first_sound(whole, pending) == 0):
        return [whole.sample(trained, everything=everything)]

    samples: list[Rendered] = []
    room = MOST_CHARACTERS
    while pending:
        if everything and not samples and pending[-1] + 1 < whole.count:  # the messages after the last reply
            rendering, first = whole, _first_sound(whole, pending)
        else:
            rendering = whole.up_to(pending[-1])
            first = _first_sound(rendering, pending[:-1])
        if first < len(pending):  # replies that the template joins stay together
            first = bisect_left(pending, rendering.first_of_turn(pending[first]))
        pending, own = pending[:first], frozenset(pending[first:])
        samples.append(rendering.sample(own, everything=everything, after=pending[-1] if pending else None))
        if len(samples) == 1 and len(pending) > _FEW_REPLIES:
            pending = pending[: bisect_left(pending, horizon(rendering.text))]
        if (room := room - len(rendering.text)) < 0:
            raise Rejected(
                TOO_LARGE,
                f"Split at its turns, the chat has over {MOST_CHARACTERS:,} characters.",
                "Lower pack.length, or make several chats of it.",
            )
    return samples[::-1]


def _first_sound(rendering: Rendering, replies: list[int]) -> int:
    """Return the position in `replies` from which they are all whole, and all follow their prompts."""
    first = next((n + 1 for n in reversed(range(len(replies))) if replies[n] in rendering.lost), 0)
    sound = len(replies)
    for checked in sorted(_to_check(rendering, replies, range(first, len(replies))), reverse=True):
        if not rendering.follows_prompt(replies[checked]):
            return bisect_left(replies, True, checked + 1, sound, key=rendering.follows_prompt)
        sound = checked
    return first


def _to_check(rendering: Rendering, replies: list[int], positions: range) -> set[int]:
    """Each check renders a prompt. So of many replies in one situation, only the outermost get one."""
    if len(positions) <= _ALL_CHECKED:
        return set(positions)
    messages = rendering.chat.messages
    situations: dict[tuple[Any, ...], list[int]] = {}
    for position in positions:
        around = messages[max(0, replies[position] - 2) : replies[position] + 2]
        situations.setdefault(tuple(each.outline for each in around), []).append(position)
    return {position for each in situations.values() for position in (each[0], each[-1])}
