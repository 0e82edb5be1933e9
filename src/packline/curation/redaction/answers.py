"""Find a phone number or a password that stands alone in a turn, because the turn before asked for it."""

import re
from collections.abc import Callable, Iterator

from packline.curation.redaction.passwords import named_secrets
from packline.curation.redaction.phones import phones
from packline.curation.redaction.stand_ins import Found, Rule

_LONGEST_ANSWER = 200
# A question or a request that ends the turn.
_ASKS_FOR = r"(?i:{})[^.!?\n]{{0,60}}[?？:：.。](?:[ \n][^\n]{{0,60}})?\s*$"
_PHONE = r"(?:phone|mobile|cell|contact|callback|best) number|your (?:phone|mobile|number)|电话|手机号"
_PASSWORD = r"(?:your|the|a new) (?:\w+ )?pass(?:word|phrase|code)|密码"
_LEAD = re.compile(
    r"(?i)\s*(?:(?:sure|yes|yeah|ok|okay|thanks)[,.!]? )?(?:(?:it['’]?s|it is|that['’]s|use|try) )?"
)


def _answer_rule(kind: str, wanted: str, label: str, find: Callable[[str], Iterator[Found]]) -> Rule:
    """A rule that reads an answer as if it began with `label`."""
    hint = _ASKS_FOR.format(wanted)
    asks = re.compile(hint).search

    def find_in_answer(question: str, answer: str) -> Iterator[Found]:
        if (
            len(answer) <= _LONGEST_ANSWER
            and asks(question[-_LONGEST_ANSWER:])
            and (lead := _LEAD.match(answer))
        ):
            shift = lead.end() - len(label)
            for found in find(label + answer[lead.end() :]):
                if found.start >= len(label):
                    yield found._replace(start=found.start + shift, end=found.end + shift)

    return Rule(kind, f"(?i:{wanted})", lambda _: (), find_in_answer)


RULES = [
    _answer_rule("phone", _PHONE, "phone: ", phones),
    _answer_rule("secret", _PASSWORD, "password is ", named_secrets),
]
