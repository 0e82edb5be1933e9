"""Guess which language code someone meant."""

import difflib
import re
from collections.abc import Collection

# For the most used languages: names, three-letter codes, and country codes that are often given instead.
_OTHER_NAMES = {
    "ar": "arabic ara arb",
    "bn": "bengali ben",
    "cs": "czech ces cz",
    "da": "danish dan dk",
    "de": "german deutsch deu ger",
    "el": "greek ell gr",
    "en": "english eng us gb",
    "es": "spanish español spa sp",
    "fa": "persian farsi fas",
    "fi": "finnish fin",
    "fr": "french français fra fre",
    "he": "hebrew heb iw il",
    "hi": "hindi hin",
    "hu": "hungarian hun",
    "id": "indonesian ind",
    "it": "italian ita",
    "ja": "japanese 日本語 jpn jp",
    "ko": "korean kor kr",
    "nl": "dutch nld",
    "no": "norwegian nor nob nb",
    "pl": "polish pol",
    "pt": "portuguese por",
    "ro": "romanian ron",
    "ru": "russian rus",
    "sv": "swedish swe se",
    "sw": "swahili swa",
    "th": "thai tha",
    "tl": "tagalog filipino fil",
    "tr": "turkish tur",
    "uk": "ukrainian ukr ua",
    "ur": "urdu urd",
    "vi": "vietnamese vie vn",
    "zh": "chinese mandarin 中文 zho chi cmn cn tw",
}


def likely_code(given: str, known: Collection[str]) -> str | None:
    """`EN`, `en-US`, `eng_Latn` and `English` all give `en`."""
    name = re.split(r"[-_ ,]", given.strip().lower())[0]
    if name in known:
        return name
    codes = {other: code for code, others in _OTHER_NAMES.items() for other in others.split()}
    return next((codes[near] for near in difflib.get_close_matches(name, codes, n=1, cutoff=0.82)), None)
