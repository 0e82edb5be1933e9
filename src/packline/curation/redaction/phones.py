"""Find phone numbers, by their calling code, by a shape that is usual in some country, or by nearby words."""

import re
from collections.abc import Iterator

from packline.curation.redaction.stand_ins import Found, Rule

_GAP = "[ ./()-]"
_RUN = re.compile(rf"[0-9](?:{_GAP}{{0,3}}+[0-9]){{6,}}+")
_OPENING = re.compile(r"(?:\(?(?:\+|%2B) ?)?\(?\Z")
_ASIDE = re.compile(r"\((?!\+?[0-9 ]{1,7}\))")  # a bracket around more than an area code
_NEXT = re.compile(r"(?:[ /]|(?<= )-)+|(?=\()|\Z")  # where another number may start in a run
_CUT = re.compile(r"(?<=[0-9])(?: |/[0-9]{3}|\([0-9])")  # where a number may end in a run
# Seven to 17 digits that are not part of a word, a decimal, a price or a time.
_NUMBER = re.compile(
    r"(?:(?<![A-Za-z0-9_$€£¥₹+])(?<![0-9][.:-])(?<![0-9][A-Za-z]-)|(?<=[A-Za-z_])(?=\+|\(\d{3}\))"
    r"|(?<=%20))"
    rf"(?:\(?(?:\+|%2B) ?)?\(?[0-9](?:{_GAP}{{0,3}}+[0-9]){{6,16}}"
    r"(?=x[0-9]|ext|(?![0-9A-Za-z]|_\w|[.:-][0-9]|-[0-9A-Za-z]*[0-9]|%(?![0-9])))"
)
_EXTENSION = re.compile(r"(?:,? ?(?:extension|extn?\.?|x(?! ))[ :]{0,2}|;ext=)[0-9]{1,6}\b", re.I)
_ABROAD = re.compile(r"\(?(?:\+|%2B|00|011[ -]) ?\(?(?=[1-9])")
_NEVER = re.compile(
    r"(?:.* )?(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?:[ -].*)?"  # dates
    r"|(?:.* )?[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?:[ -].*)?|[0-3]\d [0-3]\d (?:19|20)\d\d .*"
    r"|\d\d[/-]\d\d[/-]\d\d .*|(?:\d\d/)?(?:19|20)\d\d ?[/-] ?(?:\d\d/)?(?:19|20)\d\d"
    r"|(?!\d{3}\.\d{4}\Z)\d+\.\d+|[1-9]\d{0,2}(?:[ .]?000){2,}|[1-9]\d{3,5}000"  # amounts
    r"|\d+00 ?- ?[1-9]\d*00"  # a range
    r"|(?:[12]?\d?\d\.){3}[12]?\d?\d|\d{3}-\d\d-\d{4}|97[89]-.{13}"  # an IP address, an SSN, an ISBN
    r"|[01 ]+|[^(]*\).*|.*\([^)]*"  # bits, or a bracket without its mate
    r"|(?:19|20)\d\d\.\d\d\.\d+|\d\d?\.\d\d ?- ?\d\d?\.\d\d"  # part of a DOI, or opening hours
)
# These count only after a word such as "phone": round or signed amounts, and rows of single digits.
_ARITHMETIC = re.compile(
    r"(?!0|800\D)(?:\d+0\D+)+\d+0|\d\d0 \d\d0 \d+|(?!555)(?:\d\d[05]-1\d[05]-\d{3}[05]|\d+-\d00-\d\d00)"
    r"|\+(?!1\.\d{10})\d+\.\d+|\+ (?!\d{1,3} \(?\d+\)? [\d ]+\Z).*|\+.*000 ?000|\+\d+(?: \d){4}.*"
)
_SHAPES = re.compile(
    r"(?:1[ .-]?)?\((?!1[013-9])\d{3}\)[ .-]{0,3}\d{3}[ .-]{0,3}\d{4}"  # North America
    r"|(?:1[ .-])?(?:[2-9]\d\d|123)(?:[ /-]\d{3}-|\.\d{3}\.)\d{4}"
    r"|(?:1 )?(?:555 \d{3}|[2-9]\d\d 555) \d{4}|(?:1-)?555-01\d\d|07700 ?900 ?\d{3}"  # kept for fiction
    r"|1[3-9]\d([ -])\d{4}\1\d{4}"  # China
    r"|\(\d\d\) ?(?:9 ?)?\d{4}[ -]?\d{4}|\d\d 9\d{4}-\d{4}"  # Brazil, Mexico
    r"|[78][ -]?\(?\d{3}\)?[ -]?\d{3}-\d\d-\d\d"  # Russia
)
# Other numbers have these shapes too, so a match must be a valid number under one of these calling codes.
_WEAK_SHAPES = {
    re.compile(r"(?:1 )?[2-9]\d\d[ -]\d{3} \d{4}"): [1],
    re.compile(r"[6-9]\d\d(?!00)\d\d[ -]\d{5}"): [91],
    re.compile(r"0[1-9]([ .-])\d\d(?:\1\d\d){3}"): [33],
    re.compile(r"07[1-9]\d{8}"): [44],
    re.compile(r"1[38]00 \d{3} \d{3}"): [61],
    # A trunk prefix and an area code, as most countries write it.
    re.compile(
        r"(?=(?:\D*\d){10,13}\Z)(?:\(?0[1-9]\d{0,4}(?:\) ?|[ /-]| [/-] )|0 \d{2,4} / |0\d{1,3}\(\d+\))"
        r"\d{2,8}(?:[ -]\d{2,8}){0,3}"
    ): [49, 44, 81, 86, 91, 61, 82, 41],
}
_CHINESE_MOBILE = re.compile(
    r"(?:(?<=[\u3000-\u9fff，：])|(?<=[\u3000-\u9fff，：][ :]))1[3-9][0-9]{9}(?![0-9])"
)

# These three are matched against `_words_before` the number.
_PHONE_WORD = re.compile(
    r"(?:\b(?:(?:tele|cell)?phone[sd]?|t[eé]l|t[eé]l[eé](?:phone|fon\w*)|mob(?:ile?)?|cell|cell?ulare?|móvil"
    r"|handy\w*|portable|rufnummer|fax|whats ?app"
    r"|wa (?:me|id)|caller id|sms|(?:hot|help|land)line|msisdn|ph|dial(?:ed|ing)?"
    r"|text(?:ed)?(?= \w)|(?<!tool )(?<!function )call(?:s|ed|ing|er|back)?|contact(?:ed)?"
    r"|(?:ring|reach)(?:ed)?(?= (?:\S+ ){0,2}(?:at|on)\b)|(?:my|his|her|our|your|office|home|work) number"
    r"|best number|m(?:on|i|eu) n[uú]m[eé]ro|meine nummer|appele[rz]|ruf\w*|erreich\w+|ll[aá]m[ae]\w*|ligue"
    r"|тел(?:ефон\w*)?|\w*звони\w*)\d?\b|电话|電話|手机|手機|致电|拨打|联系|聯絡|热线|传真|携帯|連絡先"
    r"|전화|휴대폰|연락처|फ़?ोन|मोबाइल|[☎📞📱])"
    # Other words may come between, if the last of them leads to a number.
    r"(?:[^a-z]{0,12}|[^\"]{0,20}:\W*|[^,]{0,12}\"\W+(?:home|work|office|primary|value)\W+"
    r"|.{0,40}\b(?:at|on|is|are|to|via|me|us|numbers?|num|no|nr|ist|unter|es|al|est|le|au|é|para)\d?\W*)\Z"
)
# A short number with no gaps is often a count, and words such as "cell" and "calls" are then too vague.
_PLAIN_WORD = re.compile(r"phone|fon|\b(?:at|on|number|dial|fax|call|tel|mobile)\W*\Z|number is|[^\0-~]")
_OTHER_WORD = re.compile(
    r"\b(?:ord(?:er)?|inv(?:oice)?|tracking|serial|isbn|sku|part|ticket|account|ref(?:erence)?|case|imei"
    r"|(?<!caller )(?<!wa )id|ssn|price"
    r"|costs?|total|timestamp|date|version|model|doi|zip|patent|count|size|answer|result)"
    r"(?:\W|number|no|id|is){0,6}\Z"
)
_WORD_BREAK = re.compile(r"_|\.(?=\S)|(?<=[a-z]{2})(?=[A-Z])")
# A clause may hold a name such as `phone2`, or a short form such as "Tel.", but no stand-in.
_CLAUSE_BACKWARDS = re.compile(
    r"(?:[^\d!?.>]|(?<=\W)\d(?= ?[A-Za-z_])|\.(?<!\s\.)|\.(?=[a-zé]{1,2}[A-Z]\b|let\b|on\b)|>(?!\d+_))*+"
)
_WORD_AFTER = re.compile(
    r" ?\((?:mobile|cell|home|work|office|fax)\)| is \w+ (?:\w+ )?(?:phone|cell|mobile)", re.I
)
_SUM_BEFORE = re.compile(r"(?:<<|(?<![A-Za-z]{2})[0-9)](?: ?[+*×÷=^] ?| / )|[$€£] ?)\Z")
_SUM_AFTER = re.compile(
    r" ?(?:=|[*×÷^] ?[0-9(]|\+ [0-9]|>>|[元円]|(?:dollars|euros|people|units|bytes|ms)\b)"
)
_ROW = re.compile(r"(?: [0-9]{1,4}\b){2}(?! ?[0-9]{3})|(?: - |\+)[0-9]")  # more of a row or a sum
_LIST_GAP = re.compile(r"(?! \Z)[\\\"',;/\s、]*(?:or|and|oder|ou|或)?[\\\"'\s]*")
# How surely the spelling alone shows a phone number, and what can still overrule the spelling.
_NONE = 0
_WEAK = 1  # digits around it, a sum, or a label such as "order"
_FAIR = 2  # a sum or a label
_STRONG = 3  # a sum
_CERTAIN = 4


def phones(text: str) -> Iterator[Found]:
    last = -100  # the end of the last sure number. The rest of a list shares that number's context
    for run in _RUN.finditer(text):
        opening = _OPENING.search(text, max(0, run.start() - 6), run.start())
        start, misses = max(last, opening.start() if opening else run.start()), 0
        while start <= run.end() - 7 and misses < 4:  # more misses mean a table of numbers
            start += bool(_ASIDE.match(text, start))
            is_listed = start - last < 20 and bool(_LIST_GAP.fullmatch(text, last, start))
            if found := _phone_at(text, start, is_listed, follows_digits=misses > 0):
                yield found
            if found and found.is_sure:
                start, last, misses = found.end, found.end, 0
            else:
                start, misses = start + 1, misses + 1
            start = step.end() if (step := _NEXT.search(text, start, run.end())) else run.end()


def _phone_at(text: str, start: int, is_listed: bool, follows_digits: bool) -> Found | None:
    if not (match := _NUMBER.match(text, start)):
        return None
    # Other digits may follow the number, as in "020 7946 0958 24 hours a day".
    written = re.sub(r"^([0-9]+)\.0$", r"\1", match[0]) if match[0].endswith(".0") else match[0]
    options = [written, *reversed([written[: cut.start()] for cut in _CUT.finditer(written, 7)])]
    ranked = [
        (_evidence(each, follows_digits), len(digits) <= 13, each)
        for each in options
        if len(digits := _digits(each)) >= 7 and not _NEVER.fullmatch(each)
    ]
    evidence, is_short, written = max(ranked, default=(_NONE, False, ""))
    if evidence == _NONE and not is_short:
        return None
    end, words = start + len(written), _words_before(text, start)
    if evidence <= _WEAK and (follows_digits or (_ROW.match(text, end) and not _PHONE_WORD.search(words))):
        is_sure = False
    else:
        is_named = is_listed or _CHINESE_MOBILE.match(text, start) or _WORD_AFTER.match(text, end)
        is_sure = bool(evidence or is_named or _PHONE_WORD.search(words))
        if is_sure and not is_listed and written.isdigit() and len(written) < 10:
            is_sure = bool(_PLAIN_WORD.search(words))
    if is_sure and evidence < _CERTAIN:
        is_sum = _SUM_AFTER.match(text, end) or _SUM_BEFORE.search(text, max(0, start - 4), start)
        is_sure = not is_sum and (evidence == _STRONG or not _OTHER_WORD.search(words))
    if extension := _EXTENSION.match(text, end):
        end = extension.end()
    country, number = _split(written)
    # Without its trunk prefix, a national number equals what follows the calling code.
    return Found(start, end, re.sub(r"^0*(?:[18](?=\d{10}\Z))?", "", number), is_sure, country)


def _words_before(text: str, start: int) -> str:
    """The clause before `start`, back to the last other number, in lower case. `homePhone` is two words."""
    clause = _CLAUSE_BACKWARDS.match(text[max(0, start - 60) : start][::-1])
    return _WORD_BREAK.sub(" ", clause[0][::-1]).lower() if clause else ""


def _evidence(written: str, follows_digits: bool) -> int:
    import phonenumbers

    country, number = _split(written)
    groups = re.findall("[0-9]+", written)
    if _ARITHMETIC.fullmatch(written):
        return _NONE
    if country:
        if len(number) < 7:
            return _NONE
        parsed = phonenumbers.PhoneNumber(country, int(number), None, country == 39 and number[0] == "0")
        has_plus = written.lstrip("(")[0] != "0"
        if (has_plus or len(number) >= 9) and phonenumbers.is_valid_number(parsed):
            return _CERTAIN if has_plus else _WEAK
        is_long = len(number) >= 9 or "555" in number
        is_clear = (is_long or len(groups) > 2) if has_plus else (is_long and len(groups) > 2)
        if is_clear and phonenumbers.is_possible_number(parsed):
            return _STRONG if has_plus else _WEAK
        if has_plus and len(groups) > 2 and 9 <= len(number) <= 12:
            return _FAIR
    if _SHAPES.fullmatch(written):
        return _STRONG if "(" in written else _WEAK if written.replace(" ", "").isdigit() else _FAIR
    if follows_digits:
        return _NONE
    codes = [code for shape, each in _WEAK_SHAPES.items() if shape.fullmatch(written) for code in each]
    national = int(_digits(written.removeprefix("1 ")))
    is_valid = any(phonenumbers.is_valid_number(phonenumbers.PhoneNumber(code, national)) for code in codes)
    return _WEAK if is_valid else _NONE


def _split(written: str) -> tuple[int, str]:
    """The calling code, or 0 if there is none, and the digits after it."""
    import phonenumbers

    if prefix := _ABROAD.match(written):
        digits = _digits(written[prefix.end() :].replace("(0)", ""))
        for length in (1, 2, 3):
            if int(digits[:length]) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE:
                # Mexican mobile numbers are still often written with a 1 that is no longer dialled.
                return int(digits[:length]), digits[length + (len(digits) == 13 and digits[:3] == "521") :]
    return 0, _digits(written)


def _digits(written: str) -> str:
    return written if written.isdigit() else re.sub("%2B|[^0-9]", "", written)


RULES = [Rule("phone", rf"[0-9](?:{_GAP}*[0-9]){{6}}", phones)]
