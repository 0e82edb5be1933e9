"""Decide which replies are trained, from `chat.train_on` and each reply's own switch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.example import SplitTurns, TrainOn
from packline.model.example_batch import Chats


class Training(NamedTuple):
    """What to train in one chat."""

    replies: frozenset[int]  # the positions of the trained replies
    everything: bool = False  # whether all the rest is trained too, but for the other replies
    split_turns: SplitTurns = "never"


def context_replies(chats: Chats, train_on: TrainOn) -> NDArray[np.bool_]:
    """For each message, whether it is a reply that its record marks as context, not to be trained."""
    return chats.has("switched_off") | (chats.has("in_prompt") & (train_on != "all"))
