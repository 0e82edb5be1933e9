"""Find email addresses and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator
from urllib.parse import unquote

from packline.curation.redaction.stand_ins import Found, Rule

# Scripts whose words touch an address with no space between: Thai, Chinese, Japanese and Korean.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963])"
_AT = r"@|%40|%2540|&#0?64;|&#x40;|&commat;"
_SPELLED_AT = r"[\[({<] ?(?:at|AT|At|@) ?[\])}>]"
_SPELLED_DOT = r" ?[\[({<] ?(?:dot|DOT|Dot|\.) ?[\])}>] ?| (?:dot|DOT) "
_SIGN = re.compile(rf"{_AT}|\\(?<!\\\\)\\*+@|{_SPELLED_AT}| (?:at|AT) (?=[\w.-]{{1,63}}(?:{_SPELLED_DOT}))")
_DOT = re.compile(_SPELLED_DOT)
# In "ann@example.com.Thanks", the host ends before the next sentence.
_LABEL = rf"(?!(?:com|org|net|edu|gov)\.[A-Z][a-z]){_LETTER}(?:{_LETTER}|[_-]){{0,62}}+"
_HOST = re.compile(
    rf" ?((?:{_LABEL}(?:\.|{_SPELLED_DOT})){{1,8}}"
    rf"(xn--[a-z0-9-]+|[a-z]{{2,24}}|[A-Z][A-Za-z]{{1,23}}|[ά-ώа-я]{{2,8}})(?![a-z0-9])|\[[0-9.]{{7,15}}\])"
)
_UNSPACED_HOST = re.compile(
    r"((?:[\w-]{1,30}\.){1,3}(com|net|org|cn|jp|kr|中国|公司|网络|广告|日本|한국|テスト))"
)
# These two are matched against the reversed text before the @.
_NAME = re.compile(rf" ?((?:{_LETTER}|[_+%-]|\.(?!\.)|(?<=\w)['’](?=\w\w?\b)|(?<=_)\\++){{1,128}})")
_SPELLED_NAME = re.compile(r" ?((?: ?[\])}>] ?(?:tod|TOD|\.) ?[\[({<] ?| (?:tod|TOD) |[\w.+-]){1,128})")
_UNSPACED_NAME = re.compile(r"(\w{1,12})")
_BEFORE_NAME = re.compile(r"(?:.*%(?:2[027CF]|3[ACDF]|0A))?[-_.+%]*", re.I)
_URL_USER = re.compile(r"://[^\s/:\"']*:[^\s/\"']*\Z")
_FILE_ENDINGS = re.compile("png|jpe?g|gif|svg|webp|avif|ico|css|[jt]sx?|json|html|txt|ya?ml")
_CODE_ENDINGS = re.compile("service|socket|timer|weights?|data|shape|dot|transpose|reshape|view|conj|min")
_MAIL_ENDINGS = {"com", "org", "net", "edu", "gov", "io", "co", "uk", "de", "fr", "cn", "jp", "ru"}


def emails(text: str) -> Iterator[Found]:
    done = 0
    for sign in _SIGN.finditer(text):
        if not (host := _HOST.match(text, sign.end()) or _UNSPACED_HOST.match(text, sign.end())):
            continue
        before, is_spelled = text[max(done, sign.start() - 128) : sign.start()], sign[0][0] in " [({<"
        backwards = before[::-1]
        name = (_SPELLED_NAME if is_spelled else _NAME).match(backwards) or _UNSPACED_NAME.match(backwards)
        if not name:
            continue
        user, domain, ending = name[1][::-1], _DOT.sub(".", host[1]).lower(), (host[2] or "").lower()
        user = user[lead.end() :] if (lead := _BEFORE_NAME.match(user)) else user
        start, end, gaps = sign.start() - name.start(1) - len(user), host.end(), name.start(1)
        gaps += host.start(1) - host.start()
        if gaps and not is_spelled and (gaps == 1 or ending not in _MAIL_ENDINGS):  # a handle, or `a @ b.T`
            continue
        is_code = user in ("git", "this", "return") or _CODE_ENDINGS.fullmatch(ending)
        if not user or is_code or _FILE_ENDINGS.fullmatch(ending):
            continue
        if ending not in _MAIL_ENDINGS and (text.startswith("(", end) or domain.startswith("self.")):
            continue
        if sign[0] == "@" and "://" in before and _URL_USER.search(before):  # a password, then a host
            continue
        done, user = end, _DOT.sub(".", unquote(user)).replace("\\", "")
        yield Found(start, end, f"{user.lower()}@{domain}")


_V4_REST = r"(?:(?:\\{0,8}\.|\[\.\])[0-9]{1,3}){3}"
_V4 = re.compile(
    rf"[0-9](?:(?<![A-Za-z0-9].)(?<![0-9]\..)|(?<=IP.|ip.)|(?<=%[23][0ADF].))[0-9]{{0,2}}{_V4_REST}(?![0-9A-Za-z])"
)
_MORE_PARTS = re.compile(
    r"\.[0-9]{1,3}(?![0-9])(?!: | >)|[-+.](?:alpha|beta|rc|dev|post|Final|RELEASE|jar|whl|tar|tgz|zip)"
)
_NOT_ADDRESS = re.compile(
    r"(?:(?:version|versión|\bver\b|\bv\b|\brelease|\bbuild\b|firmware|kernel|\bsection|\bchapter|\bclause|\bsec\."
    r"|\bparagraph|\bfigure|\boid\b|§|版本)s?(?:[\W_]|is\b|to\b|from\b|number\b|号|为|是){0,8}"
    r"|[a-z][=~<>]=|(?:chrome|safari|edg|opr|firefox)/)(?:(?:[0-9]+\.){3}[0-9]+,? (?:to |and |or )?)?\Z",
    re.I,
)
_V6 = re.compile(
    r"(?<![A-Za-z0-9])(?:[0-9a-fA-F]{1,4}|(?=::))(?::[0-9a-fA-F]{0,4}+){2,8}"
    r"(?:(?:\.[0-9]{1,3}){3})?(?![A-Za-z0-9_])"
)


def ipv4_addresses(text: str) -> Iterator[Found]:
    for match in _V4.finditer(text):
        start, end = match.span()
        parts = [int(part.strip("[]\\")) for part in match[0].split(".")]
        if max(parts) > 255 or _MORE_PARTS.match(text, end):
            continue
        # These identify nobody: "this network", loopback, multicast, netmasks and broadcast.
        if 0 < parts[0] < 224 and parts[0] != 127:
            is_sure = parts[:2] == [192, 168] or not _NOT_ADDRESS.search(text, max(0, start - 40), start)
            yield Found(start, end, ".".join(map(str, parts)), is_sure)


def ipv6_addresses(text: str) -> Iterator[Found]:
    for match in _V6.finditer(text):
        written = match[0] if match[0].endswith("::") else match[0].rstrip(":")
        if written.count(":") == 8 and "::" not in written:  # the last part is a port
            written = written.rpartition(":")[0]
        try:
            address = ipaddress.IPv6Address(written)
        except ValueError:
            continue
        # Slices such as `a[1::2]` and names such as `Face::add` are valid too, but lie in unassigned ranges.
        first = int(address) >> 112
        is_assigned = (
            0x2001 <= first < 0x4000 or 0xFC00 <= first < 0xFF00 or written.lower().startswith("64:ff9b:")
        )
        is_slice = re.fullmatch("[0-9]*::-?[0-9]*", written)
        is_long = written.count(":") >= 5 and re.search("[0-9a-fA-F]{3}", written)
        if address.ipv4_mapped and not address.ipv4_mapped.is_loopback:
            yield Found(match.start(), match.start() + len(written), str(address.ipv4_mapped))
        elif (is_assigned and not is_slice) or (is_long and int(address) > 1 and first < 0xFF00):
            yield Found(match.start(), match.start() + len(written), str(address))


RULES = [
    Rule(
        "email",
        rf"(?:{_AT}) ?[^\s@.]+(?:\.[^\s.]| ?[\[({{<]| dot | DOT )|{_SPELLED_AT}|{_SPELLED_DOT}",
        emails,
    ),
    Rule("ip", f"[0-9]{_V4_REST}", ipv4_addresses),
    Rule(
        "ip",
        r"[23fF][0-9a-fA-F]{3}:[0-9a-fA-F]*:|:[fF]{2}(?:[fF]{2}|9[bB]):|(?::[0-9a-fA-F]*){5}",
        ipv6_addresses,
    ),
]
