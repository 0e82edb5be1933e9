"""Keep control strings that are typed in the data as text, so that data can't forge a turn.

While the template runs, each one is broken up by a word. Any control string in the rendered text is then the
template's own. Those are swapped for aliases, which a second tokenizer knows, and the typed ones are mended.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from packline.chat.templates.base import RARE, Chat, Message, Template, map_strings
from packline.errors import Rejected
from packline.tokenizers import Tokenizer
from packline.tokenizers.base import Finder, any_of

_BREAK = re.compile(rf"{RARE}h([0-9a-f]+)z", re.IGNORECASE)
_TAG = re.compile(r"[<\[〈〈|｜].+[>\]〉〉|｜]")
# A model writes these in its replies, so there they stay control tokens.
_REPLY_TAG = re.compile(
    r"(?!.*(result|response|output)).*(think|tool.?call|arg_key|arg_value)", re.IGNORECASE
)


def control_tokens(tokenizer: Tokenizer, template_texts: Iterable[str]) -> dict[str, int]:
    """The tokens that only a template may produce. Words that extend a vocabulary are not such."""
    mentioned = " ".join(template_texts)
    controls = {}
    for text, token in tokenizer.added.items():
        if token.special:
            # Any character that the vocabulary lacks becomes the unknown token.
            is_control = bool(text.strip()) and (text in mentioned or token.id != tokenizer.unknown_id)
        else:
            is_control = text in mentioned and _TAG.fullmatch(text.strip()) is not None
        if is_control:
            controls[text] = token.id
    return controls


def forged() -> Rejected:
    return Rejected(
        "control_string", "Part of the text turns into a control token, although it spells none. Reword it."
    )


class TypedStrings:
    def __init__(self, tokenizer: Tokenizer, controls: Iterable[str], templates: Sequence[Template]) -> None:
        self._added = tokenizer.added
        # What data must not be able to spell: the controls, and the unknown token too.
        self.reserved = {*controls, *(text for text, t in self._added.items() if t.special and text.strip())}
        stops = {stop for template in templates for stop in template.stops}
        self._plain_tag = Finder([tag for template in templates for tag in template.plain_tags])
        self._finder = Finder(self.reserved)
        self._reserved = re.compile(any_of(self.reserved))
        self._in_replies = {text for text in self.reserved if _REPLY_TAG.match(text) and text not in stops}
        self._hide_tools = lru_cache(16)(self._hide_json)

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {text: f"{RARE}a{self._added[text].id}z" for text in self.reserved}

    def find(self, text: str) -> str | None:
        """The first control string in a text that needs no template."""
        match = self._finder.search(text)
        if match:
            _require_no_rare_word(text)
        return match[0] if match else None

    def hide(self, chat: Chat) -> Chat:
        contents = list(map(self._hide, chat.contents, (role == "assistant" for role in chat.roles)))
        fields = chat.fields and list(map(self._hide_fields, chat.fields, chat.roles))
        return chat._replace(
            contents=contents, fields=fields, tools=chat.tools and self._hide_tools(chat.tools)
        )

    def respell(self, text: str) -> str:
        """A rendered text for the tokenizer that knows the aliases."""
        return mend(self._reserved.sub(lambda match: self.aliases[match[0]], text))

    def first_hidden(self, text: str) -> str | None:
        match = _BREAK.search(text)
        found = match and self._reserved.match(mend(text[match.start() :]))
        return found[0] if found else match and "a control string"

    def _hide_json(self, text: str) -> str:
        return json.dumps(map_strings(json.loads(text), self._hide, keys=True))

    def _hide_fields(self, fields: Message, role: str) -> Message:
        hidden: Message = map_strings(fields, self._hide, keys=True)
        if parts := fields.get("parts"):
            if len(self._reserved.findall("".join(parts))) > sum(
                len(self._reserved.findall(p)) for p in parts
            ):
                parts = ["".join(parts)]  # one is typed across two parts
            hidden["parts"] = [self._hide(text, role == "assistant") for text in parts]
        return hidden

    def _hide(self, text: str, in_reply: bool = False) -> str:
        _require_no_rare_word(text)
        if tag := self._plain_tag.search(text):
            raise Rejected(
                "control_string",
                f"The chat contains {tag[0]}. The tokenizer has no token for that tag, so it would look "
                "just like the template's own. Remove it, or use a tokenizer that has it.",
            )
        if not self._finder.search(text):
            return text
        pieces, done = [], 0
        # Control strings may overlap, so the search goes on after the first character.
        while match := self._reserved.search(text, done):
            start = match.start()
            if in_reply and match[0] in self._in_replies:
                pieces.append(text[done : match.end()])
                done = match.end()
                continue
            word = f"{RARE}h{text[start].encode().hex()}z"
            if self._reserved.search(word):  # a special token that is a mere digit or letter
                raise Rejected(
                    "control_string", f"The chat contains the special token {match[0]}. Remove it."
                )
            pieces += [text[done:start], word]
            done = start + 1
        return "".join([*pieces, text[done:]])


def mend(text: str) -> str:
    return _BREAK.sub(lambda match: bytes.fromhex(match[1]).decode(), text)


def _require_no_rare_word(text: str) -> None:
    if RARE in text:
        raise Rejected(
            "control_string", f"The record contains {RARE}, a word that packline reserves. Remove it."
        )
