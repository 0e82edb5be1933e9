"""Stand in for the encoder when a recipe has no tokenizer, so that records can still be mixed by size."""

import json

import numpy as np

from packline.chat.encoder import Encoded
from packline.chat.masking.replies.spans import has_sequel, is_blank
from packline.errors import Rejected
from packline.model.example import Example, TrainOn, context_of, images_in, trained_replies
from packline.model.example_batch import Chats
from packline.model.reasons import EMPTY_REPLY, NOTHING_TO_TRAIN

BYTES_PER_TOKEN, TOKENS_PER_IMAGE = 4, 256


def estimated(chats: Chats, train_on: TrainOn) -> Encoded:
    """Give each chat a sample of about its length, in which every id is 0."""
    lengths, rejected = {}, {}
    for index, chat in enumerate(chats.examples(np.arange(len(chats)))):
        if problem := _unusable(chat, train_on):
            rejected[index] = problem
        else:
            lengths[index] = (
                2 + _size(chat) // BYTES_PER_TOKEN + TOKENS_PER_IMAGE * len(images_in(chat.messages))
            )
    total, (owners, sizes) = (
        sum(lengths.values()),
        np.array([list(lengths), list(lengths.values())], np.int64),
    )
    return Encoded(
        np.zeros(total, np.int32), np.ones(total, np.bool_), sizes, {}, owners, rejected, {}, set(), False
    )


def _size(chat: Example) -> int:
    texts = [chat.tools or ""]
    for message in chat.messages:
        texts += [message.text, message.reasoning or ""]
        texts += (
            call.name + json.dumps(call.arguments, ensure_ascii=False) for call in message.tool_calls or []
        )
    return len("".join(texts).encode())


def _unusable(chat: Example, train_on: TrainOn) -> Rejected | None:
    """What every template would reject the chat for."""
    if chat.is_prompt or not chat.messages[0].role:
        return None
    replies = trained_replies(chat.roles, context_of(chat.messages, train_on), train_on)
    for index in sorted(replies):
        if is_blank(reply := chat.messages[index]) and not (
            reply.reasoning and has_sequel(chat.messages, index)
        ):
            return Rejected(EMPTY_REPLY, f"Message {index + 1} is an empty reply. Fill it or remove it.")
    if not replies and train_on != "all":
        return Rejected(NOTHING_TO_TRAIN, "No reply is trained. Check the replies' switches.")
    return None
