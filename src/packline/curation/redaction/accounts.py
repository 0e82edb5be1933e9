"""Find payment card numbers and IBANs. Both must pass their checksums."""

import re
from collections.abc import Iterator

from packline.curation.redaction.stand_ins import Found, Rule

_DIGITS = re.compile(r"[0-9](?:[ ./_-]{0,3}+[0-9]){11,}+")
_GROUP = re.compile(r"[0-9]+")
_FIRST_GROUP = re.compile(r"[0-9]{4,}")
# The usual groupings, longest first, since a 19-digit number starts like a 16-digit one. ~ is a gap.
_GROUPINGS = [
    re.compile(pattern.replace("~", "(?:[ ./_-]| - |  )") + "(?![0-9])", re.A)
    for pattern in (
        r"\d{12,19}",
        r"\d{4}(~)\d{4}\1\d{4}\1\d{4}\1\d{3}",
        r"\d{4}~(?:\d{4}~\d{4}~\d{1,4}|\d{6}~\d{4,5}|\d{3}~\d{3}~\d{3}|\d{4}~\d{5})",
        r"(?:\d{4}[ -]\d{12}|\d{6}[ -]\d{10,13}|\d{8}[ -]\d{8})",
    )
]
_BRANDS = re.compile(
    r"4\d{15}"  # Visa
    r"|(?:5[0-8]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard, Maestro
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-59]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|(?:35\d\d|220[0-4]|6\d{3}|8[12]\d\d|9792)\d{12}"  # JCB, Mir, Discover, UnionPay, RuPay, Troy
    r"|62\d{15,17}"  # UnionPay
)
# Barcodes and ids have these lengths too, so such a number must be called a card, or have five groups.
_RARE_LENGTHS = re.compile(r"[3-6]\d{11,18}|(?:1800|2131)\d{11}")
_CARD_WORD = re.compile(
    r"card|visa|maestro|discover|jcb|\bcc|\bpan\b|karte|carte|tarjeta|cartão|卡|カード", re.I
)
_OTHER_LABEL = re.compile(
    r"(?:order|tracking|invoice|serial|isbn|imei|timestamp|seed)(?:[\W_]|id|no|number|is){0,8}\Z", re.I
)
_JOINED_BEFORE = re.compile(r"(?<=[A-Za-z])(?<!%[0-9][A-F])(?<!%B)|(?<=[0-9a-f]{4}-)")
_JOINED_AFTER = re.compile(r"(?!exp|cv|EXP|CV)[A-Za-z]")
# Amounts, or two decimals such as 4111.1111 1111.1111.
_AMOUNTS = re.compile(r"\d+0{10}|(?:\d+00\D+)+\d+00|\d+\.\d+[ /-]+\d+\.\d+")
_FRACTION = re.compile(r"\.(?!0(?![0-9]))[0-9]")


def cards(text: str) -> Iterator[Found]:
    for run in _DIGITS.finditer(text):
        done, misses = run.start(), 0
        # Finds may overlap, since the digits before a card may pass together with its first groups.
        for group in _FIRST_GROUP.finditer(text, *run.span()):
            if found := _card_at(text, group.start()):
                done, misses = found.end, 0
                yield found
            elif group.start() >= done and (misses := misses + 1) > 3:
                break  # a table of numbers, in which some would pass by chance


def _card_at(text: str, start: int) -> Found | None:
    from stdnum import luhn

    before = text[max(0, start - 40) : start]
    if before.endswith(".") and before[-2:-1].isdigit():  # the digits of a fraction
        return None
    for grouping in _GROUPINGS:
        if not (match := grouping.match(text, start)) or _FRACTION.match(text, match.end()):
            continue
        groups = _GROUP.findall(match[0])
        digits, is_named = "".join(groups), bool(_CARD_WORD.search(before))
        is_rare = (is_named or len(groups) == 5) and _RARE_LENGTHS.fullmatch(digits)
        if (is_rare or _BRANDS.fullmatch(digits)) and luhn.is_valid(digits):
            is_joined = _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, match.end())
            is_doubtful = is_joined or _AMOUNTS.fullmatch(match[0]) or _OTHER_LABEL.search(before)
            return Found(start, match.end(), digits, is_named or not is_doubtful)
    return None


# An IBAN is grouped in fours, or soon has six digits. Prose such as "is 25 apples" does neither.
_IBAN_HINT = (
    r"[A-Za-z]{2}(?:[0-9]{2}(?:[ .-]*[A-Za-z0-9]{4}){2}| ?[0-9]{2}[ .-]*[A-Za-z]{0,4}(?:[ .-]*[0-9]){6})"
)
_IBAN_START = re.compile(
    rf"(?:\b|(?<=IBAN)|(?<=_))(?={_IBAN_HINT})[A-Za-z]{{2}} ?[0-9]{{2}}"
    r"(?=((?:[\s.-]{0,2}[A-Za-z0-9]){11,31}))",
    re.A,
)
_IBAN_GROUP = re.compile(r"[A-Za-z0-9]+")


def ibans(text: str) -> Iterator[Found]:
    from stdnum import iban, numdb

    for match in _IBAN_START.finditer(text):
        number = match[0].replace(" ", "").upper()
        layout = numdb.get("iban").info(number[:2])[0][1].get("bban", "")  # such as "4!a6!n8!n"
        length = 4 + sum(map(int, _GROUP.findall(layout)))
        for group in _IBAN_GROUP.finditer(text, match.end(), match.end(1)):
            number += group[0].upper()
            if len(number) >= length:
                # The banks' own check digits are skipped: a number that fails only those is still telling.
                number, rest = number[:length], number[length:]
                if (rest.isalpha() or not rest) and iban.is_valid(number, check_country=False):
                    yield Found(match.start(), group.end() - len(rest), number)
                break


RULES = [
    Rule("iban", rf"(?:\b|IBAN|_|\\[nrtbf]){_IBAN_HINT}", ibans),
    Rule("card", r"[0-9](?:[ ./_-]*[0-9]){11}", cards),
]
