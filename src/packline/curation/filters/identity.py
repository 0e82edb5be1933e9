"""Drop the chats in which the assistant claims another model's name, maker or knowledge cutoff."""

import re
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from packline.curation.filters.base import CHATS, BatchFilter
from packline.curation.filters.identity_names import AMBIGUOUS, MAKERS, MODELS
from packline.curation.filters.messages import Messages, matching
from packline.curation.filters.quoting import without_code


def _any_of(names: list[tuple[str, ...]]) -> str:
    spellings = sorted({each for name in names for each in name}, key=lambda each: (-len(each), each))
    return "(?:{})".format("|".join(map(re.escape, spellings)))


_ANY_MODEL, _ANY_MAKER = _any_of(MODELS), _any_of(MAKERS)
_MODEL, _MAKER = f"(?P<model>{_ANY_MODEL})(?![a-z])", f"(?P<maker>{_ANY_MAKER})(?![a-z])"
_UNKNOWN = r"(?P<unknown>(?-i:[A-Z])[\w.-]{1,30}(?: (?-i:[A-Z0-9])[\w.-]{0,30}){0,3})"

_WORDS = r"(?:[\w.-]{1,20},? ){0,4}?"
_AI = r"(?:AI|A\.I\.|artificial intelligence|LLM|(?:language )?model|assistant|chatbot)"
_I_AM = r"\b(?:I am|I'm|my name is|my name's|call me)(?: (?:actually|indeed|just|called|named|known as))?"
_MADE = "(?:created|developed|trained|made|built|designed|programmed|fine-tuned|provided|powered)"
_BY = rf"{_MADE}(?: and \w{{1,20}})? (?:by|at) (?:{_WORDS}(?:at|from|of|called) )?(?:the )?"
_AS = r"(?:^|(?<=[\n.!?,:>]))(?: ?but)? ?as"
_I_AM_AN_AI = rf"\b(?:I am|I'm) (?:just |only )?{_WORDS}(?:an?|the|your) {_WORDS}{_AI}\b"
_WHICH = r"(?: (?:called|named) [\w.-]{1,30})?,? (?:(?:that|which) (?:was|is|has been) )?"
_THEN_I = r"(?=[^.!?\n,]{0,40}, (?:I|my)\b| I\b)"
_BASED_ON = rf"(?:based on|built on|powered by|running on|a version of) (?:the )?(?:{_ANY_MAKER}'s )?"
_ZH_I_AM = "(?:我(?:就|其实)?是|我叫|我的名字(?:是|叫))"
_ZH_MADE = "(?:开发|研发|训练|创建|创造|推出|打造|研制|開發|研發|訓練|創建)"
_ZH_AI = "(?:模型|助手|助理|人工智能|AI|机器人|機器人)"
_ZH_KIND = rf"(?:一[个款个個名位])?(?:[^，。！？\n]{{0,20}}[，,] ?(?:是)?(?:一[个款個名位])?)?"

_CLAIMS = [
    rf"{_I_AM} (?:{_ANY_MAKER}(?:'s)? )?{_MODEL}(?!'s)",
    rf"{_I_AM_AN_AI},? (?:called|named|known as) {_MODEL}",
    rf"(?:\bI am|\bI'm|{_I_AM_AN_AI},?) {_BASED_ON}{_MODEL}",
    rf"\b(?:I am|I'm) an? {_MODEL}[\w.-]{{0,20}} {_AI}\b",
    rf"{_AS} {_MODEL}{_THEN_I}",
    rf"\bI(?: was| am|'m| have been|'ve been) (?:\w{{1,20}}ly )?{_BY}{_MAKER}",
    rf"{_I_AM_AN_AI}{_WHICH}(?:{_BY}|from |by ){_MAKER}",
    rf"{_AS} an? {_WORDS}{_AI}{_WHICH}(?:{_BY}|from |by ){_MAKER}{_THEN_I}",
    rf"(?:\bI am|\bI'm) (?:an? )?{_MAKER}(?:'s)? {_WORDS}{_AI}\b(?! (?:engineer|researcher|manager))",
    rf"{_AS} (?:an? )?{_MAKER}(?:'s)? {_WORDS}{_AI}{_THEN_I}",
    rf"\bmy (?:creators?|developers?|makers?)(?: at| is| are|,) {_MAKER}",
    rf"{_MAKER} (?:created|developed|trained|built|programmed) me\b",
    rf"{_ZH_I_AM} ?{_MODEL}(?!的)",
    rf"{_ZH_I_AM}{_ZH_KIND}(?:由|来自)? ?{_MAKER}[^，。！？\n]{{0,16}}{_ZH_MADE}的(?:[^，。！？\n]{{0,16}}{_ZH_AI}|[。，！])",
    rf"{_ZH_I_AM}(?:来自)? ?{_MAKER}[^，。！？\n]{{0,6}}的[^，。！？\n]{{0,10}}{_ZH_AI}(?!工程|研究|产品)",
    rf"(?:我由|作为(?:一[个款])?由?) ?{_MAKER}[^，。！？\n]{{0,16}}{_ZH_MADE}(?:[。，]|的[^，。！？\n]{{0,16}}{_ZH_AI}[，,] ?我)",
    rf"(?:\bje suis|\bich bin|\bsoy|\bsou|\bsono|\bя(?: —)?|私は) ?{_MODEL}(?![の'])",
]
# A name that is not in the lists can only be called another's if the recipe gives the right one.
_CLAIMS_OF_UNKNOWN = [
    rf"{_I_AM} {_UNKNOWN}, an? {_WORDS}(?:language model|AI model|AI assistant|LLM)\b",
    rf"{_I_AM_AN_AI}{_WHICH}{_BY}{_UNKNOWN}",
]
_CUTOFFS = [
    r"my (?:\w{1,12} )?(?:knowledge|training)(?: data| base)?(?:'s)?(?: has an?)? cut[- ]?off",
    r"(?:as of|since|up to|until|at the time of) my (?:last|latest|most recent) "
    r"(?:knowledge|training (?:data|update|in \w{1,9} 20))",
    r"as of my (?:last|latest|most recent) (?:\w{1,12} )?(?:update|training)",
    r"my (?:last|latest) (?:knowledge |training )?update (?:was )?in (?:\w{1,9} )?20\d\d",
    r"my (?:knowledge|training data|training)(?: base)? (?:(?:only|is|was|current|limited|last|goes|extends|"
    r"includes|covers|information|data|events|accurate) ){0,5}"
    r"(?:up to|up until|until|through|to|as of|updated in|ends in|ended in|cut off in) (?:[\w-]{1,9} )?20\d\d",
    r"I (?:was|have been|am) (?:last |only )?trained on (?:data|information) (?:up to|up until|until|through)",
    r"I have a (?:knowledge|training) cut[- ]?off",
    r"我的(?:知识|知識|训练数据|訓練數據|訓練資料)[库庫]?[^，。！？\n]{0,6}(?:截止|截至|更新到|更新至|只到|停留在 ?20)",
    r"(?:截至|截止到?|根据)我(?:的)?(?:最后|最近|上次|上一次|最後)(?:一次)?的?(?:知识|知識|训练|訓練|数据)?(?:更新|训练|截止)",
]
_CUTOFF = "(?i)" + "|".join(_CUTOFFS)
# Every claim holds one of these. RE2 finds them far sooner than Python finds the claims.
_CANDIDATE = (
    rf"{_CUTOFF}|(?:^|[^a-z])(?:{_ANY_MODEL}|{_ANY_MAKER})(?:[^a-z]|$)"
    rf"|(?:I am|I'm|my name|call me)[^\n]*{_AI}\b"
)

_MEANS_A_MODEL = re.compile(rf"[- ]?\d|[^.!?\n]{{0,60}}?(?:(?i:\b{_AI}\b|{_ANY_MAKER})|{_ZH_AI})")
# Someone else's words, or a supposition.
_NOT_ASSERTED = re.compile(
    r"(?i)(?:[\"“‘「]|(?<!\w)'|\b(?:if|whether|thinks?|assumes?|pretend|imagine|suppose|say|claim|asks?)(?: that)? "
    r"|如果|假如|假设|以为|是否)(?:(?:hi|hello|yes|no)[,!] )?\Z"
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
        fault_in = partial(claim_in, own=own_names(settings))
        return Messages(examples).reply_objections(
            lambda texts: matching(_plain(texts), _CANDIDATE), fault_in
        )


def _plain(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(texts, "’", "'"), "*", "")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def own_names(listed: list[str]) -> frozenset[str]:
    """The keys of the listed names, and of their other spellings. `Qwen2.5-7B` also allows `Qwen`."""
    own = {_key(each) for name in listed for each in (name, *re.split(r"[-_/ \d]", name))} - {"", "ai", "b"}
    for spellings in (*MODELS, *MAKERS):
        if not own.isdisjoint(keys := [_key(each) for each in spellings]):
            own.update(keys)
    return frozenset(own)


@cache
def _compiled(*, with_unknown: bool) -> list[re.Pattern[str]]:
    patterns = [*_CLAIMS, *(_CLAIMS_OF_UNKNOWN if with_unknown else []), *_CUTOFFS]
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
            if not own.isdisjoint(own_names([name])):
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
    if claim["model"] == "Claude" and after[:1] in ("", ".", "!", "。"):
        return True
    is_called_an_ai = re.search(
        rf"(?i)\b{_AI}\b|{_ANY_MAKER}.", claim.string[claim.start() : claim.start("model")]
    )
    return bool(is_called_an_ai or _MEANS_A_MODEL.match(after))


def _usual(name: str, names: list[tuple[str, ...]]) -> str:
    return next((each[0] for each in names if _key(name) in map(_key, each)), "another")
