"""Chats and documents as columns, so that most are never made into Python objects one by one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.chat.templates.base import Chat, Message
from packline.model.arrays import Ints, offsets_of

TrainOn = Literal["assistant", "last", "all"]


class Batch(NamedTuple):
    """A document is one message with no role. The dicts go by a sample's position, as `Chat` has them."""

    offsets: Ints  # sample n has the messages from offsets[n] up to offsets[n + 1]
    roles: pa.Array
    contents: pa.Array
    fields: dict[int, Sequence[Message]]
    tools: dict[int, str]
    switched_off: dict[int, tuple[int, ...]]

    @staticmethod
    def of(samples: Sequence[Chat | str]) -> "Batch":
        chats = [Chat(("",), [each]) if isinstance(each, str) else each for each in samples]
        return Batch(
            offsets_of(np.array([len(chat.roles) for chat in chats], np.int64)),
            pa.array([role for chat in chats for role in chat.roles], pa.string()),
            pa.array([content for chat in chats for content in chat.contents], pa.string()),
            {n: chat.fields for n, chat in enumerate(chats) if chat.fields},
            {n: chat.tools for n, chat in enumerate(chats) if chat.tools},
            {n: chat.skipped for n, chat in enumerate(chats) if chat.skipped},
        )

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def is_chat(self) -> NDArray[np.bool_]:
        has_role: NDArray[np.bool_] = pc.binary_length(self.roles).to_numpy()[self.offsets[:-1]] > 0
        return has_role

    def samples(self, positions: list[int], train_on: TrainOn) -> list[Chat | str]:
        """A string is a document. `positions` are in order."""
        counts = np.diff(self.offsets)
        chosen = np.zeros(self.size, np.bool_)
        chosen[positions] = True
        roles, contents = (
            (column if chosen.all() else column.filter(np.repeat(chosen, counts))).to_pylist()
            for column in (self.roles, self.contents)
        )
        ends = offsets_of(counts[chosen]).tolist()
        return [
            self._chat(n, tuple(roles[start:end]), contents[start:end], train_on)
            if roles[start]
            else contents[start]
            for n, start, end in zip(positions, ends, ends[1:], strict=False)
        ]

    def _chat(self, position: int, roles: tuple[str, ...], contents: list[str], train_on: TrainOn) -> Chat:
        skipped = skipped_replies(roles, self.switched_off.get(position, ()), train_on)
        return Chat(roles, contents, self.fields.get(position), self.tools.get(position), skipped)


@lru_cache(4096)
def skipped_replies(
    roles: tuple[str, ...], switched_off: tuple[int, ...], train_on: TrainOn
) -> tuple[int, ...]:
    """Those that get no span, since the mask needs none there."""
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    if train_on == "all":  # the spans are then what is not trained
        return tuple(index for index in replies if index not in switched_off)
    return tuple(sorted({*switched_off, *(replies[:-1] if train_on == "last" else ())}))
