"""A source's `special_tokens`, and the stop for a source that seems to need that key."""

import json
from collections.abc import Collection, Iterable

import pyarrow as pa

from packline.chat.encoder import Encoder, Meant
from packline.curation.content import contents_of
from packline.errors import TO_THE_SOURCE, PacklineError, Problem, Words, of_source, words_in
from packline.recipe.source import Source

_MOST_NAMED = 20


def meant_by(source: Source) -> Meant:
    given = source.special_tokens
    return "all" if given == "all" else () if given in (None, "none") else tuple(sorted(set(given)))


def is_mostly_typed(source: Source, typing: int, records: int) -> bool:
    """Whether most of a source's records type a special token, and the recipe doesn't say what they mean."""
    return source.special_tokens is None and 2 * typing > records


def typed_tokens(encoder: Encoder, batches: Iterable[pa.RecordBatch]) -> list[str]:
    reserved = encoder.typed_strings(()).pattern
    texts = (text for batch in batches for each in contents_of(batch) for text in (each.tools, *each.texts))
    return list(dict.fromkeys(token for text in texts for token in reserved.findall(text)))


def mostly_typed(
    typing: int,
    records: int,
    tokens: list[str],
    file: str,
    line: int,
    *,
    are_chats: bool,
    of_images: Collection[str],
) -> PacklineError:
    value = json.dumps(tokens, ensure_ascii=False) if 0 < len(tokens) <= _MOST_NAMED else "all"
    text = (
        f"{typing:,} of {records:,} records in this source type special tokens, such as "
        f"{' and '.join(tokens[:2]) or 'this one does'}. Typed tokens are encoded as ordinary text."
    )
    if_meant: Words = ("If they are meant as tokens, add ", of_source("special_tokens", value), TO_THE_SOURCE)
    if any(token in of_images for token in tokens):
        if_meant = "Only an image gives an image's tokens, so remove any mark that is left over"
    remedy: Words = (
        *words_in(if_meant),
        ". If they are only text, add ",
        *(of_source("special_tokens", "none"), "."),
        *([" Prompts that are formatted already also need chat.template: none."] if are_chats else []),
    )
    return PacklineError(Problem(text, remedy, file=file, line=line))
