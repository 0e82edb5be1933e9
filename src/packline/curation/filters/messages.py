"""A batch's messages as flat columns, so that Arrow's kernels can pick the few that need a closer look."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.model.conventions.thoughts import CLOSING_TAG_OF
from packline.model.example_batch import Chats
from packline.model.values.arrays import Ints, ranges
from packline.model.values.flags import Flags, flags_of, matching

SCOPES = ("record", "prompt", "reply")  # the choices of a filter's `of`

# A thought at the start of a reply, in the forms that templates read. The prompt may have opened it.
_THOUGHT = "(?s)^(?:{})".format(
    "|".join(
        [
            *(
                rf"\s*{re.escape(opening)}.*?{re.escape(closing)}"
                for opening, closing in CLOSING_TAG_OF.items()
            ),
            r"(?:.*?[\n.!?。！？])??</think>",
            r".*?</think>\r?\n",
        ]
    )
)


def lengths_of(texts: pa.Array) -> Ints:
    """In characters. A null has none."""
    lengths: Ints = pc.utf8_length(texts).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def picked(texts: pa.Array, flags: Flags) -> Iterator[tuple[int, str]]:
    """The flagged texts, with their positions."""
    return zip(np.flatnonzero(flags).tolist(), texts.filter(flags).to_pylist(), strict=True)


def checked_scope(given: Any) -> str:
    if given not in SCOPES:
        raise ValueError(f"expected `of` to be record, prompt or reply, but it is {given!r:.40}")
    return str(given)


class Messages:
    """Each array has an item for each message. A pair's whole rejected chat follows its chosen chat."""

    def __init__(self, examples: pa.RecordBatch) -> None:
        chats = Chats(examples)
        counts = np.diff(chats.offsets)
        self.field: Callable[[str], pa.Array] = examples["sides"].flatten().flatten().field
        self.records: Ints = np.repeat(chats.records, counts)
        self.numbers = ranges(np.ones_like(counts), counts)  # within its chat, from 1
        self.is_dispreferred: Flags = np.repeat(np.diff(chats.records, prepend=-1) == 0, counts)
        self.is_document: Flags = np.repeat(chats.is_text, counts)
        self.is_user = flags_of(pc.equal(chats.roles, "user"))
        self.is_reply = flags_of(pc.equal(chats.roles, "assistant"))
        # A fault is no reason to drop a record that already marks the reply as bad, or as not to be trained.
        is_marked = flags_of(pc.equal(examples["label"], 0))[self.records] | chats.has("switched_off")
        self.is_chosen_reply = self.is_reply & ~self.is_dispreferred & ~is_marked
        self.reasonings = self.field("reasoning")
        self.texts = chats.contents
        if chats.has("parts").any():
            self.texts = pc.coalesce(pc.binary_join(self.field("parts"), ""), self.texts)

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def answers(self) -> pa.Array:
        """The texts, without the reasoning that a reply starts with in think tags."""
        tagged = self.is_reply & matching(self.texts, "|".join(map(re.escape, CLOSING_TAG_OF.values())))
        if not tagged.any():
            return self.texts
        answers = pc.replace_substring_regex(self.texts.filter(tagged), _THOUGHT + r"\s*", "")
        return pc.replace_with_mask(self.texts, pa.array(tagged), answers)

    def place(self, message: int) -> str:
        """What a sentence calls this message."""
        if self.is_document[message]:
            return "the text"
        return f"message {self.numbers[message]}" + " of the rejected side" * bool(
            self.is_dispreferred[message]
        )

    def reply_objections(
        self, is_candidate: Callable[[pa.Array], Flags], fault_in: Callable[[str], str | None]
    ) -> dict[int, str]:
        """Judge each document, and each chosen reply's text and reasoning. A fault continues a sentence."""
        found: dict[int, str] = {}
        is_judged = self.is_chosen_reply | self.is_document
        judged = np.flatnonzero(is_judged).tolist()
        for start, column in (("", self.texts), ("the reasoning of ", self.reasonings)):
            texts = column.filter(is_judged)
            for n, text in picked(texts, is_candidate(texts)):
                record = int(self.records[judged[n]])
                if record not in found and (fault := fault_in(text)):
                    found[record] = f"{(start + self.place(judged[n])).capitalize()} {fault}."
        return found


def document_objections(examples: pa.RecordBatch, fault_in: Callable[[str], str | None]) -> dict[int, str]:
    """Judge each document. A fault is a whole sentence."""
    messages = Messages(examples)
    faults = ((n, fault_in(text)) for n, text in picked(messages.texts, messages.is_document))
    return {int(messages.records[n]): fault for n, fault in faults if fault}
