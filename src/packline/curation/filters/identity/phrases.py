"""The phrases in which an assistant says who it is, as regular expressions that ignore case.

Each claim has one group: `model`, `maker` or `unknown`. Repeats are bounded, so matching takes linear time.
"""

import re

from packline.curation.filters.identity.names import MAKERS, MODELS


def _any_of(names: list[tuple[str, ...]]) -> str:
    spellings = sorted({each for name in names for each in name}, key=lambda each: (-len(each), each))
    return "(?:{})".format("|".join(map(re.escape, spellings)))


ANY_MODEL, ANY_MAKER = _any_of(MODELS), _any_of(MAKERS)
_MODEL, _MAKER = f"(?P<model>{ANY_MODEL})(?![a-z])", f"(?P<maker>{ANY_MAKER})(?![a-z])"
_NAME = r"(?-i:[A-Z])[\w.-]{1,30}(?: (?-i:[A-Z0-9])[\w.-]{0,30}){0,3}"

AI = (
    r"(?:AI|A\.I\.|artificial intelligence|LLM|(?:language )?model|assistant|chatbot)\b"
    r"(?! (?:engineer|researcher|manager|professor))"
)
# With a preposition, "a fan of the model" would count as a model.
_ADJECTIVES = r"(?:(?!(?:of|with|in|to|for|about|on|using|the) )[\w.-]{1,20},? ){0,5}?"
_AN_AI = rf"(?:an?|the|your) {_ADJECTIVES}{AI}"
_I_AM = r"\b(?:I am|I'm)(?: actually| indeed| just| only)?"
_MY_NAME_IS = rf"(?:{_I_AM}(?: called| named| known as)?|\bmy name is|\bcall me|\bI go by(?: the name)?)"
_I_AM_AN_AI = rf"(?:{_I_AM}|{_MY_NAME_IS} {_NAME},) {_AN_AI}"
_WHICH = rf"(?: (?:called|named) {_NAME})?,? (?:(?:that|which) (?:was|is|has been) )?"
_MADE = "(?:created|developed|trained|made|built|designed|programmed|fine-tuned|powered)"
_PEOPLE_AT = r"(?:(?:[\w-]{1,20} ){1,4}(?:at|from|of|called|company) )?(?:the )?"
_MADE_BY = rf"{_MADE}(?: and \w{{1,20}}| \w{{1,20}}ly)? by {_PEOPLE_AT}"
_FROM = rf"(?:{_MADE_BY}|(?:{_MADE} at|from|by) )"
_BASED_ON = rf"(?:based on|built on|powered by|running on|a version of) (?:the )?(?:{ANY_MAKER}'s )?"
# "As a model made by OpenAI, I…" is a claim. "As a model made by OpenAI, GPT-4…" is not.
_AS = r"(?:^|(?<=[\n.!?,:>]))(?: ?but)? ?(?:as|being)"
_THEN_I = r"(?=[^.!?\n,]{0,40}, (?:I|my)\b| I\b)"

CHINESE_AI = "(?:模型|助手|助理|人工智能|AI|机器人|機器人)(?!工程|研究|产品)"
_ZH_I_AM = "(?:我(?:就|其实)?是|我叫|我的名字(?:是|叫))"
_ZH_MADE = "(?:开发|研发|训练|创建|创造|推出|打造|研制|開發|研發|訓練|創建)"
_ZH_WORDS = r"[^，。！？\n]{0,16}"
_ZH_ONE = "(?:一[个款個名位])?"
_ZH_MADE_BY = rf"(?:由[^，。！？\n]{{0,8}}?|来自)? ?{_MAKER}{_ZH_WORDS}{_ZH_MADE}"

CLAIMS = [
    rf"{_MY_NAME_IS} (?:{ANY_MAKER}(?:'s)? )?{_MODEL}(?!'s)",
    rf"{_I_AM_AN_AI},? (?:called|named|known as) {_MODEL}",
    rf"(?:{_I_AM}|{_I_AM_AN_AI},?) {_BASED_ON}{_MODEL}",
    rf"{_I_AM} an? {_MODEL}[\w.-]{{0,20}} {AI}",
    rf"\byou(?:'re| are) (?:now )?(?:chatting|talking|speaking) (?:with|to) {_MODEL}",
    rf"{_AS} {_MODEL}{_THEN_I}",
    rf"\bI(?: was| am|'m| have been|'ve been) (?:\w{{1,20}}ly )?{_MADE_BY}{_MAKER}",
    rf"(?:{_I_AM_AN_AI}{_WHICH}{_FROM}|{_MY_NAME_IS} {_NAME},? {_MADE_BY}){_MAKER}",
    rf"{_AS} {_AN_AI}{_WHICH}{_FROM}{_MAKER}{_THEN_I}",
    rf"{_I_AM} (?:an? |{_NAME}, )?{_MAKER}(?:'s)? {_ADJECTIVES}{AI}",
    rf"{_AS} (?:an? )?{_MAKER}(?:'s)? {_ADJECTIVES}{AI}{_THEN_I}",
    rf"\bmy (?:creators?|developers?|makers?)(?: at| is| are|,) {_PEOPLE_AT}{_MAKER}",
    rf"{_MAKER}\)? (?:created|developed|trained|built|programmed) me\b",
    rf"{_ZH_I_AM}{_ZH_ONE}(?:名为|名叫|叫做?)? ?{_MODEL}(?!的)",
    rf"{_ZH_I_AM}(?:{_ZH_WORDS}[，,] ?是?)?{_ZH_ONE}{_ZH_MADE_BY}的(?:{_ZH_WORDS}{CHINESE_AI}|[。，！])",
    rf"{_ZH_I_AM}(?:来自)? ?{_MAKER}[^，。！？\n]{{0,6}}的{_ZH_WORDS}{CHINESE_AI}",
    rf"(?:我|作为{_ZH_ONE})(?=由){_ZH_MADE_BY}(?:[。，]|的{_ZH_WORDS}{CHINESE_AI}[，,] ?我)",
    rf"(?:\bje suis|\bich bin|\bsoy|\bsou|\bsono|\bя(?: —)?|私は) ?{_MODEL}(?![の'])",
]
CLAIMS_OF_UNKNOWN = [
    rf"{_MY_NAME_IS} (?P<unknown>{_NAME}), an? {_ADJECTIVES}(?:language model|AI model|AI assistant|LLM)\b",
    rf"{_I_AM_AN_AI}{_WHICH}{_MADE_BY}(?P<unknown>{_NAME})",
]

# RE2 reads these too, so they have no lookarounds.
_YEAR = r"(?:[\w-]{1,9} )?20\d\d"
_UP_TO = "(?:(?:up )?(?:to|until)|through)"
CUTOFFS = [
    r"my (?:\w{1,12} )?(?:knowledge|training)(?: data| base)?(?:'s)?(?: has an?| was)? cut[- ]?off",
    r"my (?:last|latest|most recent) (?:knowledge|training|training data) update",
    r"as of my (?:last|latest|most recent) (?:\w{1,12} )?(?:update|training|knowledge)",
    rf"my (?:last|latest) update (?:was )?in {_YEAR}",
    r"my (?:knowledge|training)(?: base| data)? "
    r"(?:(?:only|is|was|current|limited|last|goes|extends|includes|covers|information|data|events) ){0,5}"
    rf"(?:{_UP_TO}|as of|(?:updated|ends|ended) in) {_YEAR}",
    rf"(?:I was|I have been|I'm|I am|my (?:responses|answers|knowledge) (?:are|is)) (?:only )?"
    rf"(?:trained|based) on (?:data|information) (?:available )?{_UP_TO} {_YEAR}",
    r"I have a (?:knowledge|training) cut[- ]?off",
    r"我的(?:知识|知識|训练数据|訓練數據|訓練資料)[^，。！？\n]{0,7}"
    r"(?:截止|截至|更新到|更新至|只到|停留在 ?20)",
    r"(?:截至|截止到?)我的?(?:最后|最近|上次|上一次|最後)(?:一次)?的?(?:知识|知識|训练|訓練|数据|更新)",
]

# Every claim holds one of these, and RE2 finds them far sooner than Python finds the claims.
CANDIDATE = "(?i)" + "|".join(
    [
        *CUTOFFS,
        rf"(?:{ANY_MODEL}|{ANY_MAKER})(?:[^a-z]|$)",
        r"(?:I am|I'm|my name|call me|I go by)[^\n]* (?:AI|A\.I\.|artificial|LLM|model|assistant|chatbot)",
    ]
)
