"""Find secrets by where they stand: after a name such as `password`, in a URL, or in an HTTP header."""

import re
from collections.abc import Iterator

from packline.curation.redaction.keys import is_placeholder, looks_random
from packline.curation.redaction.stand_ins import STAND_IN, Found, Rule

# A password may be any word. What follows the other names must look random.
_PASSWORD = (
    "pass(?:word|wd|phrase|code|wort)?|pwd?|kennwort|contraseña|senha|mot de passe|пароль|密码|密碼|パスワード|비밀번호"
)
_KEY = "secret|token|key|credentials?|auth|authorization|sig|appid|sessionid|密钥|令牌"
_SUFFIX = "(?:[_-]?(?:value|base|string|prod|dev|test|live|confirm|confirmation)|_?[0-9])?"
_OF = r"(?: (?:for|to|of|on)(?: [^\s:=\"]+){1,4}?)?"
_VERB = r" (?:is|was|to|ist|lautet|es|est|é)(?: now| still| set to)?:?\s|是|为|は"
_SIGN = r"[\\\"'\]*`]*(?:: ?(?:str|string|String))?[ \t]*(?::=|=>|[:=：])"
_NAME = re.compile(
    rf"(?=[pkcsmta密令パ비п])(?:(?P<password>{_PASSWORD})|{_KEY}){_SUFFIX}"
    rf"(?:(?P<sign>{_SIGN})|{_OF}(?:{_VERB}|:\s)|(?P<tag>>)|(?P<call>\\*+[\"'], ?|\()(?=\\*+[\"'])|(?P<space> ))"
    r"(?:\*\*(?=\s))?\s{0,9}(?:(?:bearer|basic|token|bot) )?",
    re.I,
)
# No value starts like the text after a JSON string, so a closing quote is never taken for an opening one.
_FIRST = r"(?![\s,:\]})\\\"])"
_QUOTED = re.compile(
    rf"[bru]?(?P<slashes>\\*+)\"{_FIRST}(?P<a>(?:[^\"\\\n]|\\++(?!\")|(?P=slashes){{2}}\\\"){{4,2000}}+)"
    rf"|[bru]?\\*+['`“‘「]{_FIRST}(?P<b>[^'`”’」\"\n]{{4,2000}}+)\\*+['`”’」]"
)
_BARE = re.compile(r"\*{0,2}+((?![=:])(?:[!#-%(-+\--:=?-Z^-z|~]|&(?![\w.-]+=|&|amp;)){4,2000}+)(?![\[{])")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n;&]|\\*\"|\Z)")
_OWNER = re.compile(r"[A-Za-z0-9_. -]{0,30}\Z")
_NOT_SECRET = re.compile(
    r"(?:page|next|continuation|cursor|sync|[be]os|pad|unk|sep|cls|mask|stop|public|pub|publishable|primary|foreign"
    r"|sort|partition|cache|idempotency|object|s3|row|host|ssh|mon|tur|don|hoc|whis|jo|by|com|sur|tres|o)[ _.-]?\Z",
    re.I,
)
_SECRET_OWNER = re.compile(
    r"(?:api|access|secret|private|auth|app|account|client|encryption|signing|license|master|subscription|admin)"
    r"[ _.-]?\Z",
    re.I,
)
_STOCK = re.compile(
    r"(?:(?:my|the|a|an|new|old|some|db|user|test|secret|secure|strong|example|sample|dummy|fake|admin|root|wrong"
    r"|current|confirm|enter|email|app|pass(?:word|wd|phrase)?|pwd)[ _:-]*)++|string|text|none|null|true|false"
    r"|undefined|required|optional|hidden|empty|postgres|mysql|guest|token|infinity|varchar|number|integer|value|x+",
    re.I,
)
_CODE = re.compile(
    rf"[$%@][A-Za-z_]+%?|\$[{{(].*|[<{{\[].*[>}}\]]|.*(?:\{{\w*\}}|%\(|{STAND_IN}|://).*|%s.*|[~.]*/[a-z_./-]+.*\.\w+"
    r"|[A-Z]+(?:_[A-Z0-9]+)+|(?:/[a-z_.-]+){2,}"
)
_EXPRESSION = re.compile(r"[A-Za-z_$][\w$]*(?:(?:\.|::|-)[A-Za-z_]\w*)*(?:\(.*|\.[a-z_]+[0-9]?)|[a-z]+(?:_[a-z]+)+[0-9]?|.*pass(?:word)?_?[0-9]?")


def named_secrets(text: str) -> Iterator[Found]:
    done = 0
    for name in _NAME.finditer(text):
        if name.start() < done or not (value := _QUOTED.match(text, name.end()) or _BARE.match(text, name.end())):
            continue
        is_quoted, group = value.re is _QUOTED, value.lastindex or 0
        start, secret = value.start(group), value[group].rstrip("\\")
        if not is_quoted:
            secret = secret.rstrip(".:?)").removesuffix("**")
        end = start + len(secret)
        if len(secret) > 100:  # searching within a long value again would take too long
            done = end - 100
        if _may_be_secret(secret) and (is_quoted or not _EXPRESSION.fullmatch(secret)):
            before = text[max(0, name.start() - 20) : name.start()]
            judge = _is_password if name["password"] else _is_key
            if not _NOT_SECRET.search(before) and judge(name, before, secret, is_quoted):
                done = end
                yield Found(start, end, secret)


def _may_be_secret(value: str) -> bool:
    return len(value) >= 4 and not (_STOCK.fullmatch(value) or _CODE.fullmatch(value) or is_placeholder(value))


def _is_password(name: re.Match[str], before: str, value: str, is_quoted: bool) -> bool:
    word, has_digit = name["password"].lower(), bool(re.search("[0-9]", value))
    is_mixed = " " not in value and bool(re.search("[A-Za-z]", value) and (has_digit or re.search(r"[!@#$%^&*+].", value)))
    if word in ("pass", "pw") and not before.endswith("_"):  # usually a verb, or a plain noun
        return is_mixed and bool(name["sign"]) and len(value) >= 6
    if name["space"] or name["call"]:
        return (is_mixed and len(value) >= 6 and not re.search(r"[0-9]-[a-z]", value)) or (is_quoted and bool(name["space"]) and " " not in value)
    if " " in value:  # more often a label or a message
        return word == "passphrase" and is_quoted or has_digit and value.count(" ") == 1
    if is_quoted or is_mixed or name["tag"] or value.isdigit():
        return value.isascii() or has_digit
    # A plain word counts in a setting, but not in a sentence or in code.
    is_last = _LINE_END.match(name.string, name.end() + len(value))
    is_setting = name[0].endswith("=") or (name[0].rstrip(" ").endswith(":") and value.islower())
    return bool(is_last and is_setting and len(value) >= 6) or (len(value) >= 8 and looks_random(value))


def _is_key(name: re.Match[str], before: str, value: str, is_quoted: bool) -> bool:
    if not re.fullmatch(r"[!-~]{8,}", value):
        return False
    word = name[0].lower()
    is_vague = word.startswith(("sig", "appid")) or (word.startswith("key") and not _SECRET_OWNER.search(before))
    if is_vague or name["space"] or name["call"]:
        is_id = is_vague and not before.endswith("_") and re.fullmatch(r"[0-9a-f-]{36}|[0-9a-f]{40}|[0-9]+", value)
        return len(value) >= 16 and not is_id and bool(re.fullmatch(r"[\w+/=%-]+", value)) and looks_random(value)
    has_both = re.search("[0-9]{3}", value) and re.search("[A-Za-z]", value) and "/" not in value
    is_chosen = is_quoted and "secret" in word + before[-7:].lower() and len(value) >= 12
    return looks_random(value) or bool(has_both or is_chosen)


_PART = r"[^\s/\"\\<>]"
# Each has a hint, and a pattern whose group is the secret.
_PLACES = [
    (r"://[^\s/]*:[^\s/]+@", rf"://[^\s/:\"]{{0,100}}:({_PART}{{1,200}})@(?=[\w\[<${{])"),  # in a URL
    (r"(?:-u|--user) [^\s:]+:", r"(?:-u|--user) (?:\\*[\"'])?[\w.@-]{1,100}:(?![0-9]+\s)([^\s\"'\\]{4,200})"),  # curl
    (r"mysql.* -p", r"mysql\w*(?: [^\s\"]{1,60}){0,8}? -p'?([^\s\"'\\]{4,200})"),
    (r"(?i:identified by) ", r"(?i:identified by) '([^\s'\"\\]{4,200})'"),  # SQL
]
_HEADER = re.compile(r"(?:[Bb]earer|BEARER|Basic) ([A-Za-z0-9._~+/-]{7,}[A-Za-z0-9]=*)")


def header_secrets(text: str) -> Iterator[Found]:
    for match in _HEADER.finditer(text):
        has_digits = re.search("[0-9]{3}|=$", match[1]) and match[0][1] != "a"
        if _may_be_secret(match[1]) and (looks_random(match[1]) or has_digits):
            yield Found(*match.span(1), match[1])


def _rule(hint: str, pattern: str) -> Rule:
    search = re.compile(pattern).finditer

    def find(text: str) -> Iterator[Found]:
        return (Found(*each.span(1), each[1]) for each in search(text) if _may_be_secret(each[1]))

    return Rule("secret", hint, find)


_NEXT_WORD = r"[!-~]*[0-9!@#$%^&*+]"
RULES = [
    Rule("secret", rf"(?i:{_PASSWORD}|{_KEY})", named_secrets),
    Rule("secret", "(?:[Bb]earer|BEARER|Basic) ", header_secrets),
    *(_rule(hint, pattern) for hint, pattern in _PLACES),
]
