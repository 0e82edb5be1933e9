"""Drop the chats in which the assistant claims another model's name, maker or knowledge cutoff."""

import re
from functools import cache, lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from packline.curation.filters.base import CHATS, BatchFilter
from packline.curation.filters.identity import phrases
from packline.curation.filters.identity.names import AMBIGUOUS, MAKERS, MODELS
from packline.curation.filters.messages import Messages
from packline.curation.filters.quoting import without_code
from packline.model.values.flags import matching

_MEANS_A_MODEL = re.compile(
    rf"[- ]?\d|[^.!?\n]{{0,60}}?(?:(?i:\b{phrases.AI})|{phrases.ANY_MAKER}|{phrases.CHINESE_AI})"
)
_ENDS_AN_INTRODUCTION = re.compile(r"[.!。]|\Z|,? and I(?:'m| am) (?:here|happy) to")
# What comes before someone else's words, or before a supposition.
_NOT_ASSERTED = re.compile(
    r"""(?ix) (?: ["“‘「] | (?<!\w)' | 如果 | 假如 | 假设 | 以为 | 是否
        | \b (?:if|whether|thinks?|assumes?|pretend|imagine|suppose|asks?) (?:\ that)? \s
    ) (?: (?:hi|hello|yes|no) [,!]\s )? \Z"""
)


class Identity(BatchFilter):
    kinds = CHATS

    def settings(self, given: Any) -> list[str]:
        names = [] if given is None else given if isinstance(given, list) else [given]
        if not all(isinstance(name, str) and _key(name) for name in names):
            raise ValueError(
                "expected your own model's and maker's names, such as {identity: [Qwen, Alibaba]}"
            )
        return sorted(set(names))

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        fault_in = partial(claim_in, own=spellings_of(*settings))
        return Messages(examples).reply_objections(
            lambda texts: matching(_plain(texts), phrases.CANDIDATE), fault_in
        )


def _plain(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(texts, "’", "'"), "*", "")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=256)
def spellings_of(*listed: str) -> frozenset[str]:
    """The keys of the listed names, and of their other spellings. `Qwen2.5-7B` also allows `Qwen`."""
    own = {_key(each) for name in listed for each in (name, *re.split(r"[-_/ \d]", name))} - {"", "ai", "b"}
    for spellings in (*MODELS, *MAKERS):
        if not own.isdisjoint(keys := [_key(each) for each in spellings]):
            own.update(keys)
    return frozenset(own)


@cache
def _compiled(*, with_unknown: bool) -> list[re.Pattern[str]]:
    # A name that is not in the lists can only be called wrong if the recipe gives the right one.
    patterns = [*phrases.CLAIMS, *(phrases.CLAIMS_OF_UNKNOWN if with_unknown else []), *phrases.CUTOFFS]
    return [re.compile(each, re.IGNORECASE) for each in patterns]


def claim_in(text: str, own: frozenset[str]) -> str | None:
    text = without_code(text).replace("’", "'").replace("*", "")
    for pattern in _compiled(with_unknown=bool(own)):
        for claim in pattern.finditer(text):
            if _NOT_ASSERTED.search(text, max(claim.start() - 30, 0), claim.start()):
                continue
            if claim.lastgroup is None:
                return "speaks of a knowledge cutoff"
            name = claim[claim.lastgroup]
            if not own.isdisjoint(spellings_of(name)):
                continue
            if claim.lastgroup == "unknown":
                return "gives the assistant a name or a maker that is not listed"
            if claim.lastgroup == "maker":
                return f"says that the assistant was made by {_usual(name, MAKERS)}"
            if name.lower() not in AMBIGUOUS or _means_a_model(claim):
                return f"says that the assistant is {_usual(name, MODELS)}"
    return None


def _means_a_model(claim: re.Match[str]) -> bool:
    """Tell "I am Claude, an AI" from "I am Claude Monet"."""
    after = claim.string[claim.end("model") : claim.end("model") + 100]
    if claim["model"] == "Claude" and _ENDS_AN_INTRODUCTION.match(after):
        return True
    is_called_an_ai = re.search(
        rf"(?i)\b{phrases.AI}|{phrases.ANY_MAKER}", claim.string[claim.start() : claim.start("model")]
    )
    return bool(is_called_an_ai or _MEANS_A_MODEL.match(after))


def _usual(name: str, names: list[tuple[str, ...]]) -> str:
    return next((each[0] for each in names if _key(name) in map(_key, each)), "another")
