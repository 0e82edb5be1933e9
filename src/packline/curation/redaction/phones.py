"""Find phone numbers, by their calling code, by a shape that is usual in some country, or by nearby words."""

import re
from collections.abc import Iterator
from functools import lru_cache

from packline.curation.redaction.stand_ins import Found, Rule

_GAP = "[ ./()-]"
_RUN = re.compile(rf"[0-9](?:{_GAP}{{0,3}}+[0-9]){{6,}}+")
_OPENING = re.compile(r"(?:\(?(?:\+|%2B) ?)?\(?\Z")
# A number of 7 to 17 digits. It does not continue a word or a decimal, and no operator or unit follows it.
_NUMBER = re.compile(
    r"(?:(?<![A-Za-z0-9_$€£¥₹+])(?<![0-9][.,/:-])(?<![0-9][A-Za-z]-)|(?<=[A-Za-z])(?=[+(])|(?<=%20))"
    rf"(?:\(?(?:\+|%2B) ?)?\(?[0-9](?:{_GAP}{{0,3}}+[0-9]){{6,16}}"
    r"(?=x[0-9]|ext|[.,]0\b(?![.,-][0-9])|(?![0-9A-Za-z_]|[.,:-][0-9]{1,6}\b|[.-][0-9A-Za-z]*[0-9]|%(?![0-9])))"
)
_EXTENSION = re.compile(r"(?:,? ?\(?(?:extension|extn?\.?|x)[ :]{0,2}|;ext=)[0-9]{1,6}\b(?:(?<=[0-9])\))?", re.I)
_ABROAD = re.compile(r"\(?(?:\+|%2B|00|011[ -]) ?\(?(?=[1-9])")
_SHAPES = re.compile(
    r"(?:1[ .-]?)?\(\d{3}\)[ .-]{0,3}\d{3}[ .-]{0,3}\d{4}"  # North America
    r"|(?:1[ .-])?(?:[2-9]\d\d[ ./-]\d{3}[.-]\d{4}|555 \d{3} \d{4}|[2-9]\d\d 555 \d{4})|123[.-]456[.-]7890"
    r"|(?:1-)?555[.-]01\d\d"  # kept for fiction
    r"|1[3-9]\d([ -])\d{4}\1\d{4}"  # China
    r"|\(\d\d\) ?(?:9 ?)?\d{4}[ -]?\d{4}|\d\d 9\d{4}-\d{4}"  # Brazil, Mexico
    r"|[78] ?\(?\d{3}\)?[ -]?\d{3}-\d\d-\d\d"  # Russia
    r"|07700 ?900 ?\d{3}"  # kept for fiction
)
# These also fit other numbers, so they count only if one of the regions has such a number.
_CHECKED_SHAPES = [
    (re.compile(r"(?:1 )?[2-9]\d\d \d{3} \d{4}"), ("US",)),
    (re.compile(r"[6-9]\d{4}[ -]\d{5}"), ("IN",)),
    (re.compile(r"0[1-9](?:([ .-])\d\d)(?:\1\d\d){3}"), ("FR",)),
    (
        re.compile(r"(?=(?:\D*\d){10,12}\Z)\(?0[1-9]\d{0,3}(?:\) ?|[ /-]| [/-] )\d{2,8}(?:[ -]\d{2,8}){0,3}"),
        ("GB", "DE", "JP", "CN", "IN", "AU", "KR", "IT", "CH"),
    ),
]
_NEVER = re.compile(
    r"(?:(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d)(?:[ -].*)?"  # a date
    r"|(?:19|20)\d\d ?[/-] ?(?:19|20)\d\d|\d+\.\d{1,2}|(?:[12]?\d?\d\.){3}[12]?\d?\d"  # years, a price, an IP
    r"|[1-9]\d{0,2}(?:[ .]?000){2,}|[01 ]+|[^(]*\).*|.*\([^)]*|\d{3}-\d\d-\d{4}|97[89]-.{13}"
)
_WORDS = (
    r"(?<![a-z<])(?:(?:tele|cell|smart|home|work)?phone[sd]?|tel|t[eé]l[eé](?:fono?e?|phone)|telefon\w*|tél|mobil[ea]?"
    r"|mob|cell|celular|cellulare|móvil|portable|handy\w*|rufnummer|fax|whats ?app|sms|hotline|helpline|landline"
    r"|msisdn|ph|dial(?:ed|ing)?|(?<![_/])call(?:s|ed|ing|er|back)?(?![_(])|text(?:ed)? (?:me|us|him|her|them|to)"
    r"|(?:ring|reach(?:ed)?|contact(?:ed)?)(?= \w+ (?:at|on)| at| on|[\\\"']*:)|contact.?n(?:umber|o)"
    r"|(?:my|his|her|our|their|your|new|office|home|work) number|appele[rz]|ruf\w*|erreich\w+|ll[aá]m[ae]\w*|ligue"
    r"|тел(?:ефон\w*)?|\w*звони\w*)(?![a-z])|(?-i:(?<=[a-z])(?:Phone|Mobile|Tel|Fax)(?![a-z]))"
    r"|电话|電話|手机|手機|致电|拨打|联系|聯絡|热线|传真|携帯|連絡先|전화|휴대폰|연락처|फ़?ोन|मोबाइल|☎|📞|📱|wa\.me"
)
_WORD_BEFORE = re.compile(rf"(?:{_WORDS})([^0-9=$€£.!?]{{0,30}}|\W?(?:no|nr|number|num)?[0-9]?[\W_]{{1,9}})\Z", re.I)
_WORD_AFTER = re.compile(r" ?\((?:mobile|cell|home|work|office|fax|phone)\)| is (?:my|his|her|our) (?:\w+ )?(?:phone|number|cell|mobile)", re.I)
# What makes the number something else, when it stands between a word such as "phone" and the number.
_OTHER_WORD = re.compile(
    r"(?<![a-z])(?:order|invoice|tracking|serial|isbn|sku|part|ticket|account|ref(?:erence)?|case|id|imei|ssn"
    r"|price|costs?|sold|total|time(?:stamp)?|date|version|model|doi|zip|patent|returns?|value|size)(?![a-z])"
    r"(?:[\W_]|number|no|id|is){0,6}\Z",
    re.I,
)
_SUM_BEFORE = re.compile(r"(?:<<|[0-9)] ?[-+*/×÷=^] ?|[$€£] ?)\Z")
_SUM_AFTER = re.compile(r" ?(?:=|[+*×÷^] ?[0-9(]|>>|元|円|(?:dollars|euros|people|users|units|times|bytes|ms)\b)")
_LIST_GAP = re.compile(r"[\\\"',;/\s、]*(?:or|and|oder|ou|或)?[\\\"'\s]*")


def phones(text: str) -> Iterator[Found]:
    listed_after = -100  # the end of the last sure number, whose context carries over to the rest of a list
    for run in _RUN.finditer(text):
        opening = _OPENING.search(text, max(0, run.start() - 6), run.start())
        start, misses = opening.start() if opening else run.start(), 0
        while start < run.end() and misses < 4:  # more misses mean a table of numbers
            is_listed = start - listed_after < 20 and bool(_LIST_GAP.fullmatch(text, listed_after, start))
            found = _phone_at(text, start, is_listed, is_first=not misses or start <= run.start())
            if found:
                yield found
            if found and found.is_sure:
                start = listed_after = found.end
                misses = 0
            else:
                misses += 1
            if not (step := _NEXT.search(text, start, min(run.end(), start + 40))):
                break
            start = step.end()


_NEXT = re.compile(r"[ /(]+(?<!\()|[ /]+|\(|\+")


def _phone_at(text: str, start: int, is_listed: bool, is_first: bool) -> Found | None:
    """The number that starts here. Other digits may follow it after a space, so shorter spans are tried too."""
    if not (match := _NUMBER.match(text, start)):
        return None
    before, written = text[max(0, start - 50) : start], match[0].removesuffix(".0")
    is_other = bool(_OTHER_WORD.search(before) or _SUM_BEFORE.search(before))
    cuts = [gap.start() for gap in re.finditer(r"(?<=[0-9])(?: |/[0-9]{7})", written)]
    options = [written[:cut] for cut in [len(written), *reversed(cuts)]]
    options = [each for each in options if 7 <= len(_digits(each)) <= 17 and not _NEVER.fullmatch(each)]
    if not options:
        return None
    best = max(options, key=lambda each: _evidence(each, is_first))
    evidence = _evidence(best, is_first)
    if not evidence and len(_digits(best)) > 13:
        best = next((each for each in options if len(_digits(each)) <= 13), "")
        if not best:
            return None
    end = start + len(best)
    if _SUM_AFTER.match(text, end) or (is_other and (evidence < 3 or _SUM_BEFORE.search(before))):
        is_sure = False
    else:
        is_named = is_first and (is_listed or _WORD_BEFORE.search(before) or _WORD_AFTER.match(text, end))
        is_sure = evidence > 0 or bool(is_named)
    country, number = _split(best)
    extension = _EXTENSION.match(text, end)
    if extension:
        end = extension.end() - (extension[0].endswith(")") and "(" not in extension[0])
    # Without its trunk prefix, a national number equals what follows the calling code.
    return Found(start, end, re.sub(r"^0+|^[178](?=\d{10}$)", "", number), is_sure, country)


@lru_cache(maxsize=1024)
def _evidence(written: str, is_first: bool) -> int:
    """How surely the spelling alone shows a phone number: 0 not at all, 1 or 2 fairly, 3 or 4 beyond doubt."""
    import phonenumbers

    country, number = _split(written)
    if country:
        parsed = phonenumbers.PhoneNumber(country, int(number), italian_leading_zero=number[0] == "0" and country == 39)
        is_plus, is_grouped = written.lstrip("(")[0] != "0", len(re.findall("[0-9]+", written)) > 1
        if (re.fullmatch(r"\+\d+\.\d+", written) and country != 1) or number.endswith("000000"):
            return 0
        if phonenumbers.is_valid_number(parsed) and (is_plus or is_grouped or len(number) >= 9):
            return 4 if is_plus else 2
        if phonenumbers.is_possible_number(parsed) and len(number) >= 7:
            if is_plus and (is_grouped or len(number) >= 9 or "555" in number):
                return 3
            if re.match(r"00 ?\d{1,3}[ (-]+\d.{8}", written) and len(number) >= 9:
                return 1
    groups = re.findall("[0-9]+", written)
    if len(groups) > 1 and all(group.endswith("0") for group in groups) and written[0] not in "(0":
        if not re.match(r"(?:1.)?800", written):  # round numbers are a sum or a range
            return 0
    if _SHAPES.fullmatch(written) and (is_first or not re.fullmatch("[0-9 ]+", written)):
        return 3 if "(" in written else 2
    for shape, regions in _CHECKED_SHAPES:
        if is_first and shape.fullmatch(written):
            if any(phonenumbers.is_valid_number(phonenumbers.parse(written, each)) for each in regions):
                return 1
    return 0


def _split(written: str) -> tuple[int, str]:
    """The calling code, or 0 if there is none, and the digits after it."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE

    if prefix := _ABROAD.match(written):
        digits = _digits(written[prefix.end() :].replace("(0)", ""))
        for length in (1, 2, 3):
            if int(digits[:length]) in COUNTRY_CODE_TO_REGION_CODE and digits[length:]:
                return int(digits[:length]), digits[length:]
    return 0, _digits(written)


def _digits(written: str) -> str:
    return re.sub("%2B|[^0-9]", "", written)


RULES = [Rule("phone", rf"[0-9](?:{_GAP}*[0-9]){{6}}", phones)]
