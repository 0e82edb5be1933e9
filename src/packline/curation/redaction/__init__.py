"""Replace personal data and credentials with numbered stand-ins, such as `<EMAIL_1>`.

A recipe imports this package for `KINDS`, so the patterns and libraries are loaded only on first use.
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

from packline.curation.redaction.stand_ins import ROUNDS, STAND_IN, Rule, StandIns
from packline.extras import releases_of

if TYPE_CHECKING:
    import pyarrow as pa

KINDS = ("email", "phone", "card", "iban", "ip", "secret")
_LIBRARIES = {"phone": "phonenumbers", "card": "python-stdnum", "iban": "python-stdnum"}

MASK = "***"
_WORD = r"[^\s'\"`,;<>(){}\[\]…]"
_CUT = r"(?:…|\.\.\.)"
_BESIDE_CUT = rf"(?<!{_WORD}){_WORD}+?(?={_CUT})|(?:(?<=…)|(?<=\.\.\.)){_WORD}+"
_AROUND_AT = rf"(?<!{_WORD}){_WORD}*?(?:@|%40){_WORD}*(?<!\.)"
_DIGITS = r"[+(]*[0-9](?:(?:[ .()-]|\\xa0){0,3}[0-9]){4,}"
# What may be a piece of a value, by kind.
_PIECES = {
    "email": [_AROUND_AT, r"(?<= )\w+\.[\w.+-]+(?=['\"])", r"(?<=['\"])\w+\.[\w.]*\w(?= )"],
    "secret": [
        _AROUND_AT,
        r"-{0,5}BEGIN [A-Z][^'\"]*",
        r"(?<=://)[^\s/:'\"]*+:[^\s/'\"]+",
        r"\b(?:sk-|[sr]k_[lt]|gh[pousr]_|github_pat|glpat-|xox.-|hf_|A[KS]IA|AIza|eyJ)[\w.-]*",
        r"(?<![\w+/-])(?=[\w+/-]*?(?:[0-9][A-Za-z]|[a-z][A-Z]{2}|[A-Za-z][0-9]{3}|[A-Z]{8}))[\w+/=-]{8,}",
        r"(?:(?<=[:=])|(?<=[:=] )|(?<=[:=] ['\"]))[^\s'\"<]{0,40}[0-9][^\s'\"]{3,}",  # an assigned value
        r"(?<=['\"])(?=[^\s'\"]*[A-Za-z])(?=[^\s'\"]*[!#$%^&*+]|[A-Za-z]+[0-9]+['\"])[^\s'\"]{6,}(?=['\"])",
        r"(?i:(?<=password' is \")|(?<=secret' is \")|(?<=token' is \")|(?<=key' is \"))[^\"]+",
    ],
    "iban": [r"\b[A-Za-z]{2}[0-9]{2}(?: ?[A-Z0-9]+|[a-z0-9]{4,})+", _DIGITS],
    "card": [_DIGITS],
    "phone": [_DIGITS, r"(?:\+|\((?=[0-9]{3}\)))[0-9][0-9 ()-]+"],
    "ip": [
        r"[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]*){2,}",
        r"[0-9]{1,3}(?:\.[0-9]*){2,}|\b[0-9]{2,3}\.[0-9]{2,3}\b",
    ],
}
# Stand-ins, and the positions and sizes that packline's own messages give.
_READABLE = (
    rf"{STAND_IN}|\b(?:line|row|column|byte|char|record|message) [0-9]{{1,7}}\b(?![ .-][0-9])"
    r"|(?<![0-9][ .-])\b[0-9][0-9,.]{0,10} (?:tokens|records|rows|bytes|characters|[kMG]i?B)\b"
)
# A quotation that was cut has no closing quote. The cut is taken to be where its sentence ends.
_OPEN_QUOTE = r"(?<![^\s(\[{:,=])(['\"])(?![^'\"]*+\1(?!\w))[^'\"]*+(?!\")"
_CUT_WORD = rf"(?<!{_WORD})(?:\w+[._+]\w[\w.+-]*(?<!\.)|{_WORD}+?(?=[.,)] [A-Z][a-z]|(?<!\.)\Z))"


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
    return _redact(text, kinds, is_json=True)


def scrubbed(message: str, kinds: Collection[str]) -> str:
    """Redact an error message, and mask what may be left of a value that the message quotes only in part."""
    message = _redact(message, kinds, is_json=False)
    if not kinds:
        return message
    pieces = "|".join(piece for kind, each in _PIECES.items() if kind in kinds for piece in each)
    message = re.sub(f"({_READABLE})|{_BESIDE_CUT}|{pieces}", lambda match: match[1] or MASK, message)
    return re.sub(_OPEN_QUOTE, lambda quote: re.sub(_CUT_WORD, MASK, quote[0]), message)


def _redact(text: str, kinds: Collection[str], is_json: bool) -> str:
    stand_ins, rules = StandIns(), _rules(frozenset(kinds))
    for _ in range(ROUNDS):
        if not (changed := stand_ins.redact([text], {0: rules}, [is_json])):
            break
        text = changed[0]
    return text


@cache
def _rules(kinds: frozenset[str]) -> list[Rule]:
    """The rules of these kinds. Of two rules that find the same span, the earlier one wins."""
    from packline.curation.redaction import accounts, addresses, answers, keys, passwords, phones

    modules = (addresses, accounts, keys, passwords, phones, answers)
    return [rule for module in modules for rule in module.RULES if rule.kind in kinds]
