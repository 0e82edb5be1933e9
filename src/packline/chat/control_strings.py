"""Keep control strings that are typed in the data as text, so that data can't forge a turn.

While the template runs, each typed string is hidden: a rare word replaces its first character. Any control
string in the rendered text is then the template's own. The template's strings are swapped for aliases, which
a second tokenizer encodes as the control tokens, and the typed strings are restored.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache, partial

from msgspec.structs import astuple, replace

from packline.chat.templates.base import RARE, Template
from packline.errors import Rejected
from packline.model.example import Example, Message, ToolCall
from packline.model.values.json_values import map_strings
from packline.model.values.strings import Finder, any_of
from packline.tokenizers import Tokenizer

_BREAK = re.compile(rf"{RARE}h([0-9a-f]+)z", re.IGNORECASE)
_TAG = re.compile(r"[<\[〈〈|｜].+[>\]〉〉|｜]")
# A model writes these tags itself, so inside a reply they stay control tokens.
_REPLY_TAG = re.compile(
    r"(?!.*(result|response|output)).*(think|tool.?call|arg_key|arg_value)", re.IGNORECASE
)

_END = re.compile(
    r"end.?of.?(text|turn|sentence)|im_end|\b(eos|eot(_id)?|end|return)\b|^</s>$", re.IGNORECASE
)


def control_tokens(tokenizer: Tokenizer, template_texts: Iterable[str]) -> dict[str, int]:
    """Return the tokens that only a template may produce. Ordinary added words don't count."""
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
    def __init__(
        self,
        tokenizer: Tokenizer,
        controls: Iterable[str],
        templates: Sequence[Template],
        meant: Collection[str] = (),
        end: str = "",
    ) -> None:
        """`meant` are the strings that the source means as tokens, and `end` is the tokenizer's end token."""
        self._added = tokenizer.added
        # The strings that data must not turn into tokens: the control tokens, and the unknown token.
        self.reserved = {*controls, *(text for text, t in self._added.items() if t.special and text.strip())}
        self.meant = self.reserved.intersection(meant)
        stops = {stop for template in templates for stop in template.stops}
        self._plain_tag = Finder([tag for template in templates for tag in template.plain_tags])
        self.finder = Finder(self.reserved)
        self.pattern = re.compile(any_of(self.reserved))
        self._in_replies = {text for text in self.reserved if _REPLY_TAG.match(text) and text not in stops}
        self._ends = sorted(text for text in self.meant if text in (*stops, end) or _END.search(text))
        self._hidden_json = lru_cache(16)(self._hide_json)

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {text: f"{RARE}a{self._added[text].id}z" for text in self.reserved}

    def typed_in(self, text: str) -> list[str]:
        """The control strings in a text that no template has rendered, whether they are meant or not."""
        if not self.finder.search(text):
            return []
        _require_no_rare_word(text)
        return self.pattern.findall(text)

    def with_meant_aliases(self, text: str) -> str:
        return self.pattern.sub(
            lambda match: self.aliases[match[0]] if match[0] in self.meant else match[0], text
        )

    def ending_of(self, text: str) -> str:
        """The end token that is typed and meant at the end of a text, or ""."""
        return next((end for end in self._ends if text.rstrip().endswith(end)), "")

    def hide(self, chat: Example) -> Example:
        tools = chat.tools and self._hidden_json(chat.tools)
        variables = chat.variables and self._hidden_json(chat.variables)
        messages = list(map(self._hide_message, chat.messages))
        return replace(chat, messages=messages, tools=tools, variables=variables)

    def respell(self, text: str) -> str:
        """Swap the template's control strings for their aliases, and restore the typed strings."""
        return mend(self.pattern.sub(lambda match: self.aliases[match[0]], text))

    def first_hidden(self, text: str) -> str | None:
        match = _BREAK.search(text)
        found = match and self.pattern.match(mend(text[match.start() :]))
        return found[0] if found else match and "a control string"

    def _hide_json(self, text: str) -> str:
        return json.dumps(map_strings(json.loads(text), self._hide, keys=True))

    def _hide_message(self, message: Message) -> Message:
        in_reply = message.role == "assistant"
        content = message.content and self._hide(message.content, in_reply)
        if message.is_plain:
            return message if content is message.content else replace(message, content=content)
        parts = message.parts or []
        if len(self.pattern.findall("".join(parts))) > sum(len(self.pattern.findall(each)) for each in parts):
            if message.parts_off or message.images:
                raise Rejected("control_string", "A control token is typed across two parts.", "Reword it.")
            parts = ["".join(parts)]  # a control string is typed across two parts
        hide = partial(map_strings, change=self._hide, keys=True)
        return replace(
            message,
            content=content,
            parts=[self._hide(text, in_reply) for text in parts],
            result=hide(message.result),
            reasoning=hide(message.reasoning),
            tool_calls=[ToolCall(*map(hide, astuple(call))) for call in message.tool_calls or []],
            other_keys=hide(message.other_keys),
        )

    def _hide(self, text: str, in_reply: bool = False) -> str:
        _require_no_rare_word(text)
        if tag := self._plain_tag.search(text):
            raise Rejected(
                "control_string",
                f"The chat contains {tag[0]}. The tokenizer has no token for that tag, so it would look "
                "just like the template's own. Remove it, or use a tokenizer that has it.",
            )
        if not self.finder.search(text):
            return text
        pieces, done = [], 0
        # Control strings may overlap, so the search goes on after the first character.
        while match := self.pattern.search(text, done):
            start = match.start()
            if match[0] in self.meant or (in_reply and match[0] in self._in_replies):
                pieces.append(text[done : match.end()])
                done = match.end()
                continue
            word = f"{RARE}h{text[start].encode().hex()}z"
            if self.pattern.search(word):  # the special token is just a digit or a letter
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
