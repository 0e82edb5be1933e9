"""The rules that FineWeb (Penedo et al., 2024) added for web pages, with datatrove's thresholds."""

from typing import Any

import pyarrow as pa

from packline.curation.filters.base import DOCUMENTS, BatchFilter
from packline.curation.filters.messages import document_objections
from packline.curation.filters.web.words import SENTENCE_ENDS, words_of


class FineWeb(BatchFilter):
    kinds = DOCUMENTS

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        return document_objections(examples, _fault_in)


def _fault_in(text: str) -> str | None:
    lines = list(filter(str.strip, text.split("\n")))
    if not lines:
        return "The text is empty."
    if (share := sum(line[-1] in SENTENCE_ENDS for line in lines) / len(lines)) < 0.12:
        return f"{share:.1%} of the lines end a sentence, less than 12%."
    if (share := sum(len(line) <= 30 for line in lines) / len(lines)) > 0.67:
        return f"{share:.1%} of the lines have at most 30 characters, more than 67%."
    breaks = text.count("\n")
    if (share := (sum(map(len, lines)) - sum(map(len, set(lines)))) / (len(text) - breaks)) > 0.01:
        return f"Repeated lines are {share:.1%} of the text, more than 1%."
    # Splitting at spaces is quick and never gives more words, so it clears most texts.
    if breaks / len(text.split()) > 0.3 and breaks / (words := len(words_of(text))) > 0.3:
        return f"The text has {breaks:,} line breaks for {words:,} words, more than 3 for every 10."
    return None
