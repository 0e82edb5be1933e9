"""Replace personal data and credentials with numbered stand-ins, such as `<EMAIL_1>`.

A recipe imports this package for `KINDS`, so the patterns and libraries are loaded only on first use.
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

from packline.curation.libraries import releases_of
from packline.curation.redaction.stand_ins import ROUNDS, STAND_IN, Rule, StandIns

if TYPE_CHECKING:
    import pyarrow as pa

KINDS = ("email", "phone", "card", "iban", "ip", "secret")
_LIBRARIES = {"phone": "phonenumbers", "card": "python-stdnum", "iban": "python-stdnum"}


def libraries(kinds: Collection[str]) -> str:
    """Name the releases of the libraries that these kinds need. Raises `RecipeError` if one is missing."""
    return releases_of(*sorted({_LIBRARIES[kind] for kind in kinds if kind in _LIBRARIES}))


def redact_examples(
    examples: "pa.RecordBatch", kinds: Collection[str]
) -> tuple["pa.RecordBatch", dict[int, Counter[str]]]:
    """Redact a batch of `EXAMPLES`. Also returns, for each changed row, its distinct values counted by kind.

    The new batch shares no buffer with the old one.
    """
    from packline.curation.redaction.batch import redact_batch

    return redact_batch(examples, _rules(frozenset(kinds)))


def redact_text(text: str, kinds: Collection[str]) -> str:
    """Redact one string. JSON stays valid, so a text that is only a number becomes a quoted stand-in."""
    return _redact(text, kinds, is_json=True)[0]


def kinds_in(text: str, kinds: Collection[str]) -> list[str]:
    """Which of these kinds the text has, in the order of `KINDS`."""
    counts = _redact(text, kinds, is_json=False)[1]
    return [kind for kind in KINDS if counts[kind]]


def scrubbed(message: str, kinds: Collection[str]) -> str:
    """Redact an error message, and mask what may be left of a value that the message quotes only in part."""
    return _redact(message, kinds, is_json=False)[0]


def _redact(text: str, kinds: Collection[str], is_json: bool) -> tuple[str, Counter[str]]:
    stand_ins, rules = StandIns(), _rules(frozenset(kinds))
    for _ in range(ROUNDS):
        if not (changed := stand_ins.redact([text], {0: rules}, [is_json])):
            break
        text = changed[0]
    return text, stand_ins.counts


@cache
def _rules(kinds: frozenset[str]) -> list[Rule]:
    """The rules of these kinds. Of two rules that find the same span, the earlier one wins."""
    from packline.curation.redaction import accounts, addresses, keys, passwords, phones

    modules = (addresses, accounts, keys, passwords, phones)
    return [rule for module in modules for rule in module.RULES if rule.kind in kinds]
