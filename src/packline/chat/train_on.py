"""Decide which replies are trained, from `chat.train_on` and each reply's own switch."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from packline.model.example import Example, TrainOn
from packline.model.example_batch import Chats


def context_replies(chats: Chats, train_on: TrainOn) -> NDArray[np.bool_]:
    """For each message, whether it is a reply that its record marks as context, not to be trained."""
    return chats.has("switched_off") | (chats.has("in_prompt") & (train_on != "all"))


@lru_cache(4096)
def skipped_replies(roles: tuple[str, ...], context: tuple[int, ...], train_on: TrainOn) -> tuple[int, ...]:
    """Return the replies that get no span. `context` has the positions of the chat's `context_replies`."""
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    if train_on == "all":  # the spans then mark what is not trained
        return tuple(index for index in replies if index not in context)
    return tuple(sorted({*context, *(replies[:-1] if train_on == "last" else ())}))


def context_of(chat: Example, train_on: TrainOn) -> tuple[int, ...]:
    """The positions of one chat's `context_replies`."""
    flags = (each.switched_off or (each.in_prompt and train_on != "all") for each in chat.messages)
    return tuple(index for index, is_context in enumerate(flags) if is_context)
