"""Find secrets by where they stand: after a name such as `password`, in a URL, or in an HTTP header."""

import re
from collections.abc import Iterator

from packline.curation.redaction.keys import is_placeholder, looks_random, secret_rule
from packline.curation.redaction.stand_ins import STAND_IN, Found, Rule

# A password may be any word. What follows the other names must look random.
_PASSWORD = (
    "pass(?:word|wd|phrase|code|wort)?|pwd?|kennwort|contraseña|senha|mot de passe|пароль|密码|密碼|"
    "パスワード|비밀번호"
)
_KEY = "secret|token|key|credentials?|auth|authorization|sig|appid|sessionid|密钥|令牌"
_SUFFIX = "(?:[_-]?(?:value|base|string|prod|dev|test|live|confirm|confirmation)|_?[0-9])?"
# What may come between a name and its value.
_SIGN = r"[\\\"'\]*`]*(?:: ?(?:str|string))?[ \t]{0,30}(?::=|=>|[:=：])"
_VERB = r"(?:(?: (?:is|was|to|ist|lautet|es|est|é|-|will be)|['’]s)(?: now| set to)?[: ]|是|为|は|는)[:：]?"
_FOR = r" (?:for|to|of|on)(?: [^\s:=\"]{1,60}){1,4}?"
_CALL = r"\\*[\"'], ?|\("
_SCHEME = "(?:(?:bearer|basic|token|bot) )?"
_NAME = re.compile(
    rf"(?=[pkcsmta密令パ비п])(?:(?P<password>{_PASSWORD})|{_KEY}){_SUFFIX}"
    rf"(?:(?P<sign>{_SIGN})|{_FOR}(?:{_VERB}|: )|{_VERB}|(?P<tag>>)|(?P<call>{_CALL})(?=\\*+[\"'])"
    rf"|(?P<space> ))(?:\*\*(?=\s))?\s{{0,9}}{_SCHEME}",
    re.I,
)
_NAME_HINT = (
    rf"(?i:(?:{_PASSWORD}|{_KEY}){_SUFFIX}(?:(?:[\\\"'\]*`\s]|\\t)*[:=：>]|{_VERB}|(?:{_CALL})\\*[\"']"
    rf"| (?:for|to|of|on) [^\n]*(?:{_VERB}|: )"
    rf"| \s*{_SCHEME}(?:[bru]?[\\\"'`“‘「]|[!-~]*[0-9!@#$%^&*+\\])))"
)
# No value starts like the text after a JSON string, so a closing quote is never taken for an opening one.
_FIRST = r"(?![\s,:\]})\\\"])"
_QUOTED = re.compile(
    rf"[bru]?(\\*+)\"{_FIRST}((?:[^\"\\\n]|\\++(?!\")|\1\1\\\"){{4,2000}}+)"
    rf"|[bru]?\\*+['`“‘「]{_FIRST}([^'`”’」\"\n]{{4,2000}}+)\\*+['`”’」]"
)
_BARE = re.compile(r"\*{0,2}+((?![=:])(?:[!#-%(-+\--:=?-Z^-z|~]|&(?![\w.-]{1,30}=|&|amp;)){4,2000}+)")
_CLOSING = re.compile(r"</|\\*\"? ?\)")  # of an XML element, or of a call such as define("PASSWORD", "…")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n;&]|\\*\"|\Z)")

# These two are matched against the text before a name. The last few are words that end like a name.
_HARMLESS_OWNER = re.compile(
    r"(?:page|next|continuation|cursor|sync|[be]os|pad|unk|sep|cls|mask|stop|public|pub|publishable|primary"
    r"|foreign|sort|partition|cache|idempotency|object|s3|row)[ _.-]?\Z|\b(?:mon|tur|don|hoc|by|com)\Z",
    re.I,
)
_SECRET_OWNER = re.compile(
    r"(?:api|access|secret|private|auth|app|account|client|encryption|signing|license|master|subscription)"
    r"[ _.-]?\Z",
    re.I,
)
# Values that hide nothing, and that would be replaced all over a record if they counted as secrets.
_STOCK = re.compile(
    r"(?:(?:my|the|new|old|some|db|user|test|super|secret|secure|strong|example|sample|dummy|fake|admin|root|wrong"
    r"|current|confirm|enter|email|app|api|key|token|pass(?:word|wd|phrase)?|pwd)[ _:-]*){1,5}"
    r"|string|text|none|null|true|false|undefined|required|optional|hidden|empty|postgres|mysql|guest|-?infinity"
    r"|varchar|number|integer|value|x+|\W+"
    r"|[0-9]+(?:\.[0-9]+){3,}|(?=.*[],[{}])[^A-Za-z]+",  # an OID, or what could be a JSON list of numbers
    re.I,
)
# A variable, a template, a path or a URL.
_REFERENCE = re.compile(
    rf"[$%@](?:[A-Z_]+|[a-z_]+(?:[A-Z][a-z]{{2,}})*)%?\Z|\$[{{(]|%[s(]|[<{{\[].*[>}}\]]\Z"
    rf"|.*(?:\{{\w*\}}|{STAND_IN}|://)|[A-Z]+(?:_[A-Z0-9]+)+\Z|[~.]*(?:/[a-z_.-]+){{2,}}\Z"
)
_MESSAGE = re.compile(
    r"(?i)\b(?:must|should|least|characters?|pass\w+|is|be|not|of|to|enter|required)\b|[,:+[{]"
)
_EXPRESSION = re.compile(
    r"[A-Za-z_][\w.:-]*+\(|[A-Za-z_]\w*+(?:\.[A-Za-z_]+[0-9]?)+\Z|_*[a-z]++(?:_[a-z]+)+[0-9]?\Z|pass(?:word)?[12]\Z"
)


def named_secrets(text: str) -> Iterator[Found]:
    done = 0
    for name in _NAME.finditer(text):
        value = name.start() >= done and (_QUOTED.match(text, name.end()) or _BARE.match(text, name.end()))
        if not value:
            continue
        is_quoted, start = value.re is _QUOTED, value.start(value.lastindex or 0)
        secret = value[value.lastindex or 0].rstrip("\\" if is_quoted else ".:?)").removesuffix("**")
        done = start + len(secret) - 100  # to search a long value again for each name in it would be slow
        is_code = not is_quoted and (_EXPRESSION.match(secret) or text.startswith(("[", "{"), value.end()))
        is_unclosed = (name["tag"] or name["call"]) and not _CLOSING.match(text, value.end())
        if is_code or is_unclosed or not _may_be_secret(secret):
            continue
        before = text[max(0, name.start() - 20) : name.start()]
        judge = _is_password if name["password"] else _is_key
        if judge(name, before, secret, is_quoted) and not _HARMLESS_OWNER.search(before):
            done = start + len(secret)
            yield Found(start, done, secret)


def _may_be_secret(value: str) -> bool:
    return len(value) >= 4 and not (
        _STOCK.fullmatch(value) or _REFERENCE.match(value) or is_placeholder(value)
    )


def _is_password(name: re.Match[str], before: str, value: str, is_quoted: bool) -> bool:
    word, has_digit = name["password"].lower(), bool(re.search("[0-9]", value))
    is_mixed = bool(re.search("[A-Za-z]", value) and (has_digit or re.search(r"[!@#$%^&*+]\w", value)))
    if " " in value:
        is_phrase = word == "passphrase" or has_digit or (value.islower() and value.count(" ") > 2)
        return is_phrase and bool(name["sign"]) and word != "pass" and not _MESSAGE.search(value)
    if re.match(r"[0-9]+(?:-[0-9]+)?-[a-z]|[A-Z]+-[0-9]+\Z", value):  # as in "12-character" or "SHA-256"
        return False
    if word in ("pass", "pw") and not before.endswith("_"):  # usually a verb or a plain noun
        return is_mixed and bool(name["sign"]) and len(value) >= 6
    if name["space"] or name["call"]:
        return (is_mixed and len(value) >= 6) or (is_quoted and (bool(name["space"]) or looks_random(value)))
    if is_quoted or is_mixed or name["tag"] or value.isdigit():
        return value.isascii() or has_digit
    # A plain word counts in a setting, but not in a sentence or in code.
    is_setting = name[0].endswith("=") or (name[0].endswith(": ") and name["sign"] and value.islower())
    is_last = _LINE_END.match(name.string, name.end() + len(value)) or name[0].isupper()
    return bool(is_setting and is_last and len(value) >= 6) or (len(value) >= 8 and looks_random(value))


def _is_key(name: re.Match[str], before: str, value: str, is_quoted: bool) -> bool:
    if not re.fullmatch(r"[!-_a-~]{8,}", value):
        return False
    word = name[0].lower()
    is_vague = word.startswith(("sig", "appid")) or (
        word.startswith("key") and not _SECRET_OWNER.search(before)
    )
    if is_vague or name["space"] or name["call"]:
        is_id = is_vague and not before.endswith("_") and re.fullmatch(r"[0-9a-f-]{36,40}|[0-9]+", value)
        is_token = re.fullmatch(r"(?=.*[0-9])[\w+/=%-]{16,}", value)
        return bool(is_token) and not is_id and looks_random(value)
    return looks_random(value) or bool(re.fullmatch(r"(?=.*[0-9]{3})[^/]*", value) and len(set(value)) > 4)


_MENTION = r"(?i:api.?key|access.?key|secret|token|password|credential|cookie)"
_LONG_TOKEN = r"[A-Za-z0-9_+/-]{20}"
_NEAR = re.compile(
    rf"{_MENTION}(?![a-z])(.{{1,40}}?)(?<![\w+/.%:-])({_LONG_TOKEN}[\w+/-]*+=*)(?!\.\w)", re.S | re.A
)
_ASSIGNS = re.compile(r"(?:[^=]=|[:,>]|\bis)[\s\\\"'`*]*\Z")
_ID = re.compile(
    r"(?i)(?<![a-z])(?:ids?|hash|sha\d*|md5|commit|address|contract|call|toolu|0x)(?![g-z])|(?-i:Id)"
)


def nearby_secrets(text: str) -> Iterator[Found]:
    """Long random strings soon after a word such as "token", whatever the syntax between the two."""
    for match in _NEAR.finditer(text):
        value, before = match[2], text[max(0, match.start() - 20) : match.start()]
        longest = max(re.split("[_/-]", value), key=len)
        is_random = len(longest) >= 16 and re.search("[0-9][A-Za-z]", longest) and looks_random(longest)
        is_id = _ID.search(match[1]) or re.match("0x|[a-z]+[_-]", value) or _HARMLESS_OWNER.search(before)
        is_hash = re.fullmatch("[0-9a-f]+", value) and not _ASSIGNS.search(match[1])
        if is_random and not is_id and not is_hash and _may_be_secret(value):
            yield Found(*match.span(2), value)


def _is_header_value(value: str) -> bool:
    is_words = re.fullmatch(r"[\d.-]+|[A-Za-z]{1,12}(?:/[A-Za-z]{1,12}\d?)+", value)
    return (
        not is_words and _may_be_secret(value) and (looks_random(value) or bool(re.search("[0-9]{3}", value)))
    )


_VALUE = r"([^\s\"'\\]{4,200})"
_OPTIONS = r'(?: [^\s"]{1,60}+){0,8}?'
_BEARER = "(?:[Bb]earer|BEARER|Basic) "
_LOGIN = r"(?:login|[aA]uth ?=? ?)\("
# Each has a hint, and a pattern whose group is the secret.
_PLACES = {
    "URL": (r"://[^\s/]*:[^\s/]+@", r"://[^\s/:\"]{0,100}+:([^\s/\"\\<>]{1,200})@(?=[\w\[<${])"),
    "URL with no user": (r"https://[0-9a-f]+@", r"https://([0-9a-f]{32,64})@"),
    "curl": (r"(?:-u|--user) ", rf"curl [^\n]{{0,200}}?(?:-u|--user) (?:\\*[\"'])?[\w.@-]{{1,100}}:{_VALUE}"),
    "mysql": (" -p", rf"mysql\w{{0,5}}{_OPTIONS} -p'?{_VALUE}"),
    "other commands": (" -p", rf"(?:sshpass|login){_OPTIONS} -p ?'?{_VALUE}"),
    "wandb": ("wandb login", r"wandb login ([0-9a-f]{40})"),
    "Kubernetes": (
        "name: ",
        rf"name: \w{{0,40}}(?i:password|secret|token|_key)\s{{1,40}}value: (?:\\*[\"'])?{_VALUE}",
    ),
    "SQL": (r"(?i:identified by) ", rf"(?i:identified by) '{_VALUE}'"),
    "call": (_LOGIN, rf"{_LOGIN}[\\\"']*+[\w.@<>+-]{{1,100}}[\\\"']*+, ?\\*+[\"']{_FIRST}{_VALUE}\\*[\"']\)"),
}

RULES = [
    Rule("secret", _NAME_HINT, named_secrets),
    Rule("secret", rf"{_MENTION}(?s:.*){_LONG_TOKEN}", nearby_secrets),
    secret_rule(_BEARER, _BEARER + r"([A-Za-z0-9._~+/-]{7,}[A-Za-z0-9]=*)", _is_header_value),
    *(secret_rule(hint, pattern, _may_be_secret) for hint, pattern in _PLACES.values()),
]
