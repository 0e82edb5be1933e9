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
_START = r"(?:(?<![A-Za-z0-9_-])|(?<=%20|%3D)|(?<=[^A-Za-z0-9_-]-))"
_TOKEN = re.compile(
    rf"\b(?=[sr]k|[AgxGhnSPl1yatwrpkde]){_START}(?:{'|'.join(f'(?:{a})({b})' for a, b in _FORMATS.values())})(?!{_ALNUM})",
    re.A,
)
# Formats with no prefix. Each has a hint, and a pattern whose group is the secret.
_UNPREFIXED = [
    (r"hooks\.slack\.com/", rf"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9/]{{20,}})"),
    (r"/api/webhooks/", rf"/api/webhooks/([0-9]{{10,}}/{_BODY}{{20,}})"),  # Discord
    (r"[0-9]:AA", rf"(?<![0-9])([0-9]{{6,12}}:AA{_BODY}{{28,}})"),  # Telegram
    (
        rf"\.{_BODY}{{6}}\.{_BODY}{{25}}",
        rf"(?<!{_BODY})([MNO]{_BODY}{{22,27}}\.{_BODY}{{6}}\.{_BODY}{{25,}})",
    ),  # Discord
    (r"[0-9]Q~", r"(?<![\w~.-])([\w~.-]{3}[0-9]Q~[\w~.-]{29,33}[\w~-])"),  # Azure client secret
    (rf"{_HEX}-us[0-9]", rf"\b({_HEX}{{32}}-us[0-9]{{1,2}})\b"),  # Mailchimp
]
_AWS_WORD = "AKIA|ASIA|AWS|aws"
_AWS_SECRET = re.compile(rf"(?<![A-Za-z0-9+/]){_BASE64}{{40}}(?![A-Za-z0-9+/=])")
_PLACEHOLDER = re.compile(
    r"your|[-_]here|placeholder|redacted|change.?me|replace|insert|x{6}|X{6}|\*{3}|\.{3}|…|•", re.I
)
_WORDS = re.compile(
    r"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+(?![a-z])|(?<![A-Za-z0-9])[a-z]?[0-9]{0,4}+(?=[\W_]))(?:[0-9]{1,4}+(?![A-Za-z]))?[\W_]*+|[\W_])++[a-z]?[0-9]{0,4}"
)


def is_placeholder(value: str) -> bool:
    """Whether the value only stands for a secret. A long random one may have such a word by chance."""
    return bool(_PLACEHOLDER.search(value)) and (len(value) < 60 or not looks_random(value))


def looks_random(value: str) -> bool:
    """Whether the value is neither a name made of words, such as `get_userName_v2`, nor a repeated letter."""
    if len(set(value)) < 5:
        return False
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", value)
    if not words or not _WORDS.fullmatch(value):
        return True
    return (
        max(map(len, words)) > 15
        or sum(map(len, words)) < 3.2 * len(words)
        or not re.search("[aeiouyAEIOUY]", value)
    )


def tokens(text: str) -> Iterator[Found]:
    for match in _TOKEN.finditer(text):
        body = match[match.lastindex or 0]
        is_name = re.fullmatch(r"[a-z]{1,15}(?:[-_][a-z]{1,15})++(?:[-_][0-9]{1,4})?", body)
        if not is_name and not is_placeholder(body) and len(set(body)) > 4:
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
_KEY_FOOTER = re.compile(rf"[\s.…]*-{{3,5}} ?END {_KEY_NAME}")
_KEY_LINE = re.compile(r"(?P<gap>[\s\\\"',+#>.…]{0,80}?)(?P<line>[A-Za-z0-9/=][A-Za-z0-9+/=]*+)")


def private_keys(text: str) -> Iterator[Found]:
    """A key's lines may be separate strings of JSON or of code. Each string is then replaced by itself."""
    for header in _KEY_HEADER.finditer(text):
        spans, lines = [[*header.span()]], []
        while line := _KEY_LINE.match(text, spans[-1][1]):
            is_last = lines and (
                _KEY_FOOTER.match(text, line.end()) or "=" in line["line"] or line["gap"].strip("\r") == "\n"
            )
            is_base64 = len(line["line"]) >= 8 and looks_random(line["line"])
            if not (
                is_base64
                or len(line["line"]) >= 20
                or (is_last and not text[line.end() :][:2].startswith(" "))
            ):
                break
            lines.append(line["line"])
            if re.search("[\"']", line["gap"]):
                spans.append([*line.span("line")])
            spans[-1][1] = line.end()
        if lines:
            if footer := _KEY_FOOTER.match(text, spans[-1][1]):
                spans[-1][1] = footer.end()
            value = f"private key {hash(tuple(lines))}"
            yield from (Found(start, end, value) for start, end in spans)


def secret_rule(hint: str, pattern: str, is_secret: Callable[[str], bool]) -> Rule:
    """A rule for the text that the pattern's group matches."""
    search = re.compile(pattern).finditer

    def find(text: str) -> Iterator[Found]:
        return (Found(*each.span(1), each[1]) for each in search(text) if is_secret(each[1]))

    return Rule("secret", hint, find)


RULES = [
    Rule("secret", rf"(?:\b|\\[nrtbf])(?:{_PREFIXES})", tokens),
    Rule("secret", _AWS_WORD, aws_secrets),
    Rule("secret", "PRIVATE KEY", private_keys),
    *(secret_rule(*each, lambda value: not is_placeholder(value)) for each in _UNPREFIXED),
]
