"""What the name of a field suggests that it holds."""

import re
from enum import Enum, auto
from functools import lru_cache


class Meaning(Enum):
    METADATA = auto()  # no part of a sample, whatever it holds
    ADDRESS = auto()  # harmless, unless it leads to an image, audio or video
    LABEL = auto()  # usually a few words about the record
    CONTAINER = auto()  # holds metadata
    MEDIA = auto()
    SWITCH = auto()
    SYSTEM = auto()
    PROMPT = auto()
    PASSAGE = auto()
    CHOICES = auto()
    REASONING = auto()
    REPLY = auto()
    UNKNOWN = auto()


_WORDS = {
    Meaning.METADATA: """id uid uuid guid idx index hash sha md hexsha digest checksum signature score rating
        reward rank vote count length size token logprob embedding vector perplexity date time timestamp
        datetime created updated added at year version license licence copyright canary citation title
        headline author username email model dataset keyword tag feedback critique rubric criteria criterion
        judgment judgement avatar icon logo thumbnail html test column distractor""",
    Meaning.ADDRESS: "url uri link href path file filename filepath",
    Meaning.LABEL: """source category subcategory type kind topic subtopic subject domain label class language
        lang task difficulty level name description note comment remark intent knowledge genre style skill
        status format audience split subset reason origin""",
    Meaning.CONTAINER: """meta metadata extra info attribute property annotation stat usage config setting
        param kwarg metric provenance detail header moderation""",
    Meaning.SYSTEM: "system persona",
    Meaning.PROMPT: "prompt instruction question query problem stem user human ask",
    Meaning.PASSAGE: """passage context article story paragraph document doc body text content background
        evidence fact table schema input premise hypothesis sentence transcript dialogue dialog abstract
        code definition""",
    Meaning.CHOICES: "choice option ending alternative",
    Meaning.REASONING: "reasoning thinking thought think cot rationale explanation analysis scratchpad",
    Meaning.REPLY: """completion output response answer solution assistant target reply bot generation truth
        reference gold correct summary highlight chosen rejected""",
}
_OF_WORD = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_VAGUE = ("text", "content", "body")  # in `answer_text`, the word before decides

# These are tried first, against the whole name.
_PATTERNS = {
    Meaning.METADATA: r"attention_mask|seed|(.+_)?tests?(_.+)?|(.+_)?(avatar|profile|icon|thumbnail)(_.+)?"
    r"|(judge|quality|rating|score|annotator|reviewer|eval)_.+"
    r"|(original|orig|raw|seed)_(prompt|instruction|question|query|problem|response|answer|output|solution)s?",
    Meaning.MEDIA: r"(.+_)?(image|img|picture|photo|screenshot|audio|video)s?"
    r"(_(path|url|uri|file|filename|name|data|byte|base|b|info|list)s?)*|(image|img)_ids?",
    Meaning.SWITCH: r"(.+_)?(mask|masked|trainable)s?|((sample|example|turn|token|message|train)_)?weights?"
    r"|loss(_(weight|scale)s?)?|train(ing)?(_(on|detail|turn).*)?"
    r"|(do|should|skip|no|not|dont|ignore|compute|use_for|include_in|exclude_from)_(train|training|loss)",
    Meaning.CONTAINER: r"reward_model",
    Meaning.SYSTEM: r"(meta|system)_(instruction|prompt|message)s?",
    Meaning.CHOICES: r"[a-e]|op[a-e]|sol|mc_targets|candidates|answer_(choices|options)|target_scores",
}
_COMPILED = {meaning: re.compile(pattern) for meaning, pattern in _PATTERNS.items()}


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """A name's words, without the digits or the letter that number it, as in `option_a` and `response2`."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z][a-z]|[A-Z]+$)", " ", name[:200]).lower())
    return tuple(words[:-1] if len(words) > 1 and len(words[-1]) == 1 else words)


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning:
    words = words_of(name)
    if "cot" in name.lower().split("_"):  # `Complex_CoT` has a capital that starts no word
        return Meaning.REASONING
    for meaning, pattern in _COMPILED.items():
        if pattern.fullmatch("_".join(words)):
            return meaning
    known = [(word, own) for word in words if (own := _meaning_of_word(word))]
    if not known:
        return Meaning.UNKNOWN
    word, meaning = known[-1]
    if (
        word in _VAGUE
        and len(known) > 1
        and known[-2][1] in (Meaning.PROMPT, Meaning.REASONING, Meaning.REPLY)
    ):
        return known[-2][1]
    # Only the last word can make a name harmless: `source_url` is an address, but `model_said` is unknown.
    return meaning if word == words[-1] or meaning not in HARMLESS else Meaning.UNKNOWN


HARMLESS = (Meaning.METADATA, Meaning.ADDRESS, Meaning.LABEL, Meaning.CONTAINER)


def _meaning_of_word(word: str) -> Meaning | None:
    return _OF_WORD.get(word) or _OF_WORD.get(re.sub("ies$", "y", word).removesuffix("s"))
