"""A message's parts are read as one text, so a value may lie across two of them. Move such cuts."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from packline.curation.redaction.json_text import as_written, plain
from packline.curation.redaction.stand_ins import Rule


def with_whole_values(parts: list[str], rules: Sequence[Rule]) -> list[str]:
    """The same text, cut so that no value is split. A value goes to the part in which it starts."""
    text, edges = "".join(parts), list(accumulate(map(len, parts), initial=0))
    is_found = bytearray(len(text))
    for part, edge in zip(parts, edges, strict=False):
        for start, end in _spans(part, rules):
            is_found[edge + start : edge + end] = b"\1" * (end - start)
    # What a part shows alone is more certain, since joining may glue a word to a value.
    ends = {
        inside: end
        for start, end in _spans(text, rules)
        if 1 not in is_found[start:end]
        for inside in range(start + 1, end)
    }
    return [
        text[start:end] for start, end in pairwise(accumulate((ends.get(each, each) for each in edges), max))
    ]


def _spans(text: str, rules: Sequence[Rule]) -> list[tuple[int, int]]:
    decoded = plain(text)
    spans = [(found.start, found.end, "") for rule in rules for found in rule.find(decoded) if found.is_sure]
    return [(start, end) for start, end, _ in as_written(text, spans)]
