"""YiZhao's chat format."""

from packline.chat.masking.markers import dropped
from packline.chat.templates.base import (
    DATA_KEYS,
    REASONING_KEYS,
    TOOL_TEXT_KEYS,
    Chat,
    Rendered,
    Watcher,
    content_as_text,
)
from packline.errors import RecipeError
from packline.tokenizers import Tokenizer

_START = ["[gMASK]", "<sop>"]
_TAGS = {"system": "<|system|>", "user": "<|user|>", "assistant": "<|assistant|>", "tool": "<|observation|>"}
_CALL_KEYS = ("tool_calls", *TOOL_TEXT_KEYS)


class YizhaoTemplate:
    """No token closes a turn. A reply stops at the next role's tag, and `<|user|>` follows the last turn.

    [gMASK]<sop><|user|>Hi<|assistant|>Hello<|user|>
                                       └── span ───┘
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.controls = {text: token.id for text, token in tokenizer.added.items() if token.special}
        self.stops = list(_TAGS.values())
        self.plain_tags: list[str] = []
        if missing := [text for text in _START + self.stops if text not in self.controls]:
            raise RecipeError(
                f"chat.template: yizhao needs the special tokens {' '.join(missing)}, which this tokenizer "
                "lacks. Use YiZhao's rank file with `tokenizer.preset: yizhao`."
            )

    def reads(self, key: str) -> bool:
        return key in DATA_KEYS

    def render(self, chat: Chat, watcher: Watcher | None = None) -> Rendered:
        """The contents are only joined, so there is nothing to tell a watcher."""
        if chat.tools:
            raise dropped("tool definitions")
        messages = chat.messages()
        tags = [_TAGS.get(role, _TAGS["system"]) for role in (*chat.roles, "user")]
        parts = [*_START, tags[0]]
        end = sum(map(len, parts))
        spans = []
        for index, (message, next_tag) in enumerate(zip(messages, tags[1:], strict=True)):
            if key := next((key for key in _CALL_KEYS if key in message), None):
                raise dropped(f"'{key}' in message {index + 1}")
            content = content_as_text(message)
            parts += [content, next_tag]
            start, end = end, end + len(content) + len(next_tag)
            if message["role"] == "assistant" and index not in chat.skipped:
                spans.append((start, end))
        lost_reasoning = any(message.get(key) for message in messages for key in REASONING_KEYS)
        return Rendered("".join(parts), spans, lost_reasoning)
