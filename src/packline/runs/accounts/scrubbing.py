"""Keep redacted values out of the messages about records as they were read, which may quote those records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

from packline.curation.redaction import redact_text, scrubbed
from packline.errors import PacklineError, Problem, Rejected, TransientError, Words, words_in
from packline.model.reasons import Note

_LIKE_A_PHONE = re.compile(r'"?[+(]*(?:[0-9][ .()-]{0,2}){7,15}"?')


def scrubbed_notes(notes: Iterable[Note], kinds: Sequence[str]) -> Iterable[Note]:
    if not kinds:
        return notes
    message_of = lru_cache(1024)(partial(scrubbed, kinds=kinds))  # many records get the same message
    return (
        note._replace(id=_without_value(note.id, kinds), message=message_of(note.message)) for note in notes
    )


def _without_value(record_id: str | None, kinds: Sequence[str]) -> str | None:
    # Only the rest of its record could show that such an id is a phone number.
    if record_id is None or ("phone" in kinds and _LIKE_A_PHONE.fullmatch(record_id)):
        return None
    return redact_text(record_id, kinds)


@contextmanager
def scrubbed_errors(kinds: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except PacklineError as error:
        if not kinds or isinstance(error, TransientError):  # such an error is about a machine, and names it
            raise
        raise type(error)(*(_scrubbed(problem, kinds) for problem in error.problems)) from None


def scrubbed_reject(error: Rejected, kinds: Sequence[str]) -> Rejected:
    problem = _scrubbed(error.at("a file"), kinds)
    return Rejected(error.reason, problem.text, problem.remedy, problem.field)


def _scrubbed(problem: Problem, kinds: Sequence[str]) -> Problem:
    # A problem in a file may quote half a value. In other problems, blunt masking would spoil the paths.
    clean = scrubbed if problem.file else redact_text

    def cleaned(words: Words) -> Words:
        return tuple(
            clean(each, kinds) if isinstance(each, str) else replace(each, words=clean(each.words, kinds))
            for each in words_in(words)
        )

    return replace(problem, text=cleaned(problem.text), remedy=cleaned(problem.remedy))
