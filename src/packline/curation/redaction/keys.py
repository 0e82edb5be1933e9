"""Find credentials that have a form of their own: providers' tokens, JWTs and private keys."""

import re
from collections.abc import Callable, Iterator

from packline.curation.redaction.stand_ins import Found, Rule

_BODY = r"[A-Za-z0-9_-]"
_ALNUM = r"[A-Za-z0-9]"
_BASE64 = r"[A-Za-z0-9+/]"
_HEX = r"[0-9a-f]"
# A token's prefix, and then its random part. Providers change the lengths, so only a minimum is required.
_FORMATS = {
    "OpenAI, Anthropic and many others": ("sk-", rf"{_BODY}{{16,}}"),
    "Stripe": ("[sr]k_(?:live|test|prod)_|whsec_", rf"{_ALNUM}{{10,}}"),
    "AWS key id": ("A[KS]IA|ABIA|ACCA", "[A-Z0-9]{12,24}"),
    "GitHub": ("gh[pousr]_|github_pat_", r"[A-Za-z0-9_]{16,}"),
    "GitLab": ("gl(?:pat|ptt|rt|dt|cbt|oas|soat|ft|agent)-", rf"{_BODY}{{12,}}(?:\.\w\w\.\w{{9}})?"),
    "Slack": (r"xox[abeoprs]-|xoxe\.xox[bp]-|xapp-", rf"{_BODY}{{10,}}"),
    "Google": (r"AIza|GOCSPX-|1//0", rf"{_BODY}{{20,}}"),
    "Google access token": (r"ya29\.", rf"(?:\w\.)?{_BODY}{{20,}}"),
    "Hugging Face, npm, Groq, Replicate": ("hf_|api_org_|npm_|gsk_|r8_", rf"{_ALNUM}{{20,}}"),
    "PyPI, xAI, Perplexity, NVIDIA, Tavily": ("pypi-|xai-|pplx-|nvapi-|tvly-", rf"{_BODY}{{24,}}"),
    "ElevenLabs, Resend": ("sk_|re_", rf"(?:{_ALNUM}{{8}}_)?{_ALNUM}{{24,}}"),
    "Meta": ("EAA", rf"{_ALNUM}{{80,}}(?![+/=])"),
    "SendGrid": (r"SG\.", rf"{_BODY}{{16,}}\.{_BODY}{{16,}}"),
    "Twilio, Mailgun, Databricks": (f"(?:AC|SK|key-|dapi){_HEX}{{4}}", rf"{_HEX}{{26,30}}"),
    "Shopify, Square": ("shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-", rf"{_BODY}{{20,}}"),
    "DigitalOcean, Docker, Vault": (r"do[opr]_v1_|dckr_pat_|hv[sb]\.", rf"{_BODY}{{20,}}"),
    "Linear, Notion, Postman, Supabase": ("lin_api_|ntn_|PMAK-|sbp_|sb_secret_", rf"{_BODY}{{24,}}"),
    "LangSmith, Pinecone, Grafana, Brevo": ("lsv2_|pcsk_|glsa_|glc_|xkeysib-", rf"{_BODY}{{24,}}=*"),
    "Atlassian, Sentry, age": ("ATATT3|sntry[su]_|AGE-SECRET-KEY-", r"[A-Za-z0-9_=+/-]{30,}"),
    "JWT": ("eyJ", rf"{_BODY}{{8,}}+=*(?:\.{_BODY}*[A-Za-z0-9_-]=*|\.(?=\.\w)){{1,4}}"),
}
_PREFIXES = "|".join(prefix for prefix, _ in _FORMATS.values())
_TOKENS = "|".join(f"(?:{prefix})({body})" for prefix, body in _FORMATS.values())
_TOKEN = re.compile(rf"(?:(?<!{_BODY})|(?<=%20|%3D)|(?<=\W[_-]))(?:{_TOKENS})(?!{_ALNUM})", re.A)
# Formats with no prefix. Each has a hint, and a pattern whose group is the secret.
_UNPREFIXED = {
    "Slack webhook": (r"hooks\.slack\.com/", rf"hooks\.slack\.com/[a-z]+/({_BASE64}{{20,}})"),
    "Discord webhook": (r"/api/webhooks/", rf"/api/webhooks/([0-9]{{10,}}/{_BODY}{{20,}})"),
    "Discord bot": (
        rf"\.{_BODY}{{6}}\.{_BODY}{{25}}",
        rf"(?<!{_BODY})([MNO]{_BODY}{{22,27}}\.{_BODY}{{6}}\.{_BODY}{{25,}})",
    ),
    "Telegram bot": (r"[0-9]:AA", rf"(?<![0-9])([0-9]{{6,12}}:AA{_BODY}{{28,}})"),
    "Azure client secret": (r"[0-9]Q~", r"(?<![\w~.-])([\w~.-]{3}[0-9]Q~[\w~.-]{29,35}[\w~-])"),
    "Mailchimp": (rf"{_HEX}-us[0-9]", rf"\b({_HEX}{{32}}-us[0-9]{{1,2}})\b"),
}
_AWS_WORD = r"AKIA|ASIA|AWS|(?:\b|\\[nrtbf])aws"
_AWS_SECRET = re.compile(rf"(?<!{_BASE64}){_BASE64}{{40}}(?![A-Za-z0-9+/=])")
_PLACEHOLDER = re.compile(
    r"your|[-_]here|placeholder|redacted|change.?me|replace|insert|x{6}|\*{3}|\.{3}|…|•", re.I
)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DIGITS_IN_WORD = re.compile("[0-9][a-z]|[0-9][A-Z](?![a-z]{2})|[0-9]{5}")


def is_placeholder(value: str) -> bool:
    """Whether the value only stands for a secret. A long random one may have such a word by chance."""
    return bool(_PLACEHOLDER.search(value)) and (len(value) < 60 or not looks_random(value))


def looks_random(value: str) -> bool:
    """Whether the value is neither a name made of words, such as `get_userName_v2`, nor a repeated letter."""
    if len(set(value)) < 5:
        return False
    lengths = list(map(len, _WORD.findall(value)))
    if not lengths or _DIGITS_IN_WORD.search(value) or not re.search("[aeiouyAEIOUY]", value):
        return True
    is_spaced = re.fullmatch("[A-Za-z][a-z]{0,14}(?:[_-][A-Za-z][a-z]{0,14})+", value)
    is_unspeakable = len(value) >= 12 and len(re.findall("(?i)[aeiouy]", value)) < sum(lengths) / 5
    return not is_spaced and (is_unspeakable or max(lengths) > 15 or sum(lengths) < 3.2 * len(lengths))


def tokens(text: str) -> Iterator[Found]:
    for match in _TOKEN.finditer(text):
        body = match[match.lastindex or 0]
        is_name = re.fullmatch(
            r"[a-z]{1,15}(?:[-_][a-z]{1,15})++(?:[-_][0-9]{1,4})?|[a-z]{0,15}+(?:[A-Z][a-z]{2,15}+)++", body
        )
        if (not is_name or looks_random(body)) and not is_placeholder(body):
            yield Found(*match.span(), match[0])


def aws_secrets(text: str) -> Iterator[Found]:
    """An AWS secret key is 40 characters of Base64, so it counts only in a text that mentions AWS."""
    if re.search(_AWS_WORD, text):
        for match in _AWS_SECRET.finditer(text):
            if re.search("[a-z][A-Z]", match[0]) and looks_random(match[0]):
                yield Found(*match.span(), match[0])


_KEY_NAME = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)? ?-{3,5}"
_KEY_HEADER = re.compile(
    rf"-{{3,5}} ?BEGIN {_KEY_NAME}(?:\s+(?:Proc-Type|DEK-Info|Version|Comment): [^\n\"\\]{{0,80}})*"
)
_KEY_FOOTER = re.compile(rf"[\s.…]*+-{{3,5}} ?END {_KEY_NAME}")
_KEY_LINE = re.compile(r"(?P<gap>[\s\\\"',+#>.…]{0,80}+)(?P<line>[A-Za-z0-9/=][A-Za-z0-9+/=]*+)")
_KEY_TAIL = re.compile(rf"(?<![A-Za-z0-9+/=])(?:[A-Za-z0-9+/=]++\s++)++(-{{3,5}} ?END {_KEY_NAME})?")


def private_keys(text: str) -> Iterator[Found]:
    """A key's lines may be separate strings of JSON or of code. Each string is then replaced by itself."""
    for header in _KEY_HEADER.finditer(text):
        spans, lines = [[*header.span()]], list[str]()
        while (line := _KEY_LINE.match(text, spans[-1][1])) and _is_of_key(line, is_first=not lines):
            lines.append(line["line"])
            if re.search("[\"']", line["gap"]):
                spans.append([*line.span("line")])
            spans[-1][1] = line.end()
        if lines:
            if footer := _KEY_FOOTER.match(text, spans[-1][1]):
                spans[-1][1] = footer.end()
            value = "".join(lines)
            yield from (Found(start, end, value) for start, end in spans)
    if "END " in text:  # the key's start may have been cut off
        for tail in _KEY_TAIL.finditer(text):
            if tail[1] and (first := re.search(r"\S{16}", tail[0])):
                yield Found(tail.start() + first.start(), tail.end(), tail[0][first.start() :])


def _is_of_key(line: re.Match[str], is_first: bool) -> bool:
    """Whether this is a line of Base64, and not the prose after a key that was cut short."""
    letters, text, end = line["line"], line.string, line.end()
    if len(letters) >= 20 or (len(letters) >= 8 and looks_random(letters)) or letters.startswith("MII"):
        return True
    is_cut = line["gap"] in ("\n", "\r\n") and not text.startswith(" ", end) and not letters.istitle()
    return not is_first and bool(is_cut or "=" in letters or _KEY_FOOTER.match(text, end))


def secret_rule(hint: str, pattern: str, is_secret: Callable[[str], bool]) -> Rule:
    """A rule for the text that the pattern's group matches."""
    search = re.compile(pattern).finditer

    def find(text: str) -> Iterator[Found]:
        return (Found(*each.span(1), each[1]) for each in search(text) if is_secret(each[1]))

    return Rule("secret", hint, find)


RULES = [
    Rule("secret", rf"(?:\b|_|%20|%3D|\\[nrtbf])(?:{_PREFIXES})[\w.+/=-]", tokens),
    Rule("secret", _AWS_WORD, aws_secrets),
    Rule("secret", "PRIVATE KEY", private_keys),
    *(secret_rule(*each, lambda value: not is_placeholder(value)) for each in _UNPREFIXED.values()),
]
