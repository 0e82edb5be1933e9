"""Decide which replies are trained, from `chat.train_on` and each reply's own switch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.example import Example, SplitTurns, TrainOn
from packline.model.example_batch import Chats


class Training(NamedTuple):
    """What to train in one chat."""

    replies: frozenset[int]  # the positions of the trained replies
    everything: bool = False  # whether all the rest is trained too, but for the other replies
    split_turns: SplitTurns = "never"


def context_replies(chats: Chats, train_on: TrainOn) -> NDArray[np.bool_]:
    """For each message, whether it is a reply that its record marks as context, not to be trained."""
    return chats.has("switched_off") | (chats.has("in_prompt") & (train_on != "all"))


def context_of(chat: Example, train_on: TrainOn) -> tuple[int, ...]:
    """The positions of one chat's `context_replies`."""
    flags = (each.switched_off or (each.in_prompt and train_on != "all") for each in chat.messages)
    return tuple(index for index, is_context in enumerate(flags) if is_context)


def trained_replies(roles: tuple[str, ...], context: tuple[int, ...], train_on: TrainOn) -> frozenset[int]:
    """`context` has the positions of the chat's `context_replies`."""
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    return frozenset(replies[-1:] if train_on == "last" else replies).difference(context)
