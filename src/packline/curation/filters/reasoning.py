"""Drop the chats in which a reply's think tags don't enclose one thought at its start."""

import re
from typing import Any

import pyarrow as pa

from packline.curation.filters.base import CHATS, BatchFilter
from packline.curation.filters.messages import Messages
from packline.curation.filters.quoting import without_code
from packline.model.conventions.thoughts import CLOSING_TAG_OF, ENDS_AN_OPEN_THOUGHT, THOUGHT_TAGS
from packline.model.values.flags import matching

_ANY_TAG = "|".join(map(re.escape, sorted(THOUGHT_TAGS)))
_TAG = re.compile(_ANY_TAG)
_TAG_IN_TICKS = re.compile(f"`(?:{_ANY_TAG})`")


class BrokenReasoning(BatchFilter):
    kinds = CHATS

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        messages = Messages(examples)
        has_tag = matching(messages.texts, _ANY_TAG) | matching(messages.reasonings, _ANY_TAG)
        replies = (has_tag & messages.is_chosen_reply).nonzero()[0]
        texts, reasonings = (each.take(replies).to_pylist() for each in (messages.texts, messages.reasonings))
        found: dict[int, str] = {}
        for n, text, reasoning in zip(replies.tolist(), texts, reasonings, strict=True):
            if fault := _fault_in(text, reasoning or ""):
                found.setdefault(int(messages.records[n]), f"{messages.place(n).capitalize()} {fault}.")
        return found


def _fault_in(text: str, reasoning: str) -> str | None:
    if _TAG.search(without_code(reasoning)):  # the template adds tags of its own around this field
        return "has a think tag inside its reasoning"
    # A stray backtick in a thought can pair with one in the answer, which would hide the tag between them.
    is_sound = not _misplaced_tag(_TAG_IN_TICKS.sub("…", text), reasoning)
    return None if is_sound else _misplaced_tag(without_code(text), reasoning)


def _misplaced_tag(text: str, reasoning: str) -> str | None:
    tags = _TAG.finditer(text)
    if not (first := next(tags, None)):
        return None
    before = text[: first.start()].strip()
    if first[0] in CLOSING_TAG_OF:
        if not (second := next(tags, None)):
            return "opens a thought and never closes it"
        if second[0] in CLOSING_TAG_OF:
            return "opens a thought inside another"
        if second[0] != CLOSING_TAG_OF[first[0]]:
            return "closes a thought with another kind of tag"
        if before:
            return "opens a thought after its answer has begun"
    elif not ENDS_AN_OPEN_THOUGHT.match(text, first.start()) or (reasoning and before != reasoning.strip()):
        return "closes a thought that it never opened"
    if extra := next(tags, None):
        return "opens a thought after closing one" if extra[0] in CLOSING_TAG_OF else "closes a thought twice"
    return None
