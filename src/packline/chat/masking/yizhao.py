"""YiZhao's chat format."""

from collections.abc import Mapping
from typing import Any

from packline.chat.masking.holes import holes_at
from packline.chat.templates.base import Fits, Rendered, ReplyEnd, Watcher, dropped
from packline.chat.train_on import Training
from packline.errors import RecipeError
from packline.model.conventions.keys import TOOL_TEXTS
from packline.model.example import Example
from packline.tokenizers import Tokenizer

_START = ["[gMASK]", "<sop>"]
_TAGS = {"system": "<|system|>", "user": "<|user|>", "assistant": "<|assistant|>", "tool": "<|observation|>"}


class YizhaoTemplate:
    """YiZhao's template. A reply stops at the next role's tag, and `<|user|>` follows the last turn.

    [gMASK]<sop><|user|>Hi<|assistant|>Hello<|user|>
                                       └── span ───┘
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.controls = {text: token.id for text, token in tokenizer.added.items() if token.special}
        self.stops = list(_TAGS.values())
        self.plain_tags: list[str] = []
        self.thinking_switch: str | None = None
        if missing := [text for text in _START + self.stops if text not in self.controls]:
            raise RecipeError(
                f"chat.template: yizhao needs the special tokens {' '.join(missing)}, which this tokenizer "
                "lacks. Use YiZhao's rank file with `tokenizer.preset: yizhao`."
            )

    def with_variables(self, variables: Mapping[str, Any]) -> "YizhaoTemplate":
        return self

    def reads(self, key: str) -> bool:
        return key in TOOL_TEXTS

    def render(
        self, chat: Example, training: Training, watcher: Watcher | None = None, fits: Fits | None = None
    ) -> list[Rendered]:
        """Render a chat. The contents are only joined, so there is nothing to watch, and no need to split."""
        if chat.tools:
            raise dropped("tool definitions")
        tags = [_TAGS.get(role, _TAGS["system"]) for role in (*chat.roles, "user")]
        parts = [*_START, tags[0]]
        end = sum(map(len, parts))
        spans, ends, holes = [], [], []
        for index, (message, next_tag) in enumerate(zip(chat.messages, tags[1:], strict=True)):
            tool_keys = ["tool_calls"] if message.tool_calls else filter(self.reads, message.other_keys or {})
            if key := next(iter(tool_keys), None):
                raise dropped(f"'{key}' in message {index + 1}")
            parts += [message.text, next_tag]
            start, end = end, end + len(message.text) + len(next_tag)
            if message.role == "assistant" and (index in training.replies) != training.everything:
                spans.append((start, end))
            if index in training.replies:
                ends.append(ReplyEnd(end, is_call=False))
            holes += holes_at(message, start)
        lost_reasoning = any(chat.messages[index].reasoning for index in training.replies)
        return [Rendered("".join(parts), spans, ends, holes, lost_reasoning)]
