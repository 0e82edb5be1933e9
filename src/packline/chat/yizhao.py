"""YiZhao's chat format."""

from packline.chat.template import Chat, Rendered
from packline.errors import RecipeError
from packline.tokenizers import Tokenizer

_START = ["[gMASK]", "<sop>"]
_TAGS = {"system": "<|system|>", "user": "<|user|>", "assistant": "<|assistant|>", "tool": "<|observation|>"}


class YizhaoTemplate:
    """No token closes a turn. A reply stops at the next role's tag, and `<|user|>` follows the last turn.

    [gMASK]<sop><|user|>Hi<|assistant|>Hello<|user|>
                                       └── span ───┘
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.controls = {text: token.id for text, token in tokenizer.added.items() if token.special}
        self.stops = list(_TAGS.values())
        self.plain_tags: list[str] = []
        self.constants: list[str] = []
        if missing := [text for text in _START + self.stops if text not in self.controls]:
            raise RecipeError(
                f"chat.template: yizhao needs the special tokens {' '.join(missing)}, which this tokenizer "
                "lacks. Use YiZhao's rank file with `tokenizer.preset: yizhao`."
            )

    def render(self, chat: Chat) -> Rendered:
        tags = [_TAGS[role] for role in (*chat.roles, "user")]
        parts = [*_START, tags[0]]
        end = sum(map(len, parts))
        spans = []
        for role, content, next_tag in zip(*chat, tags[1:], strict=True):
            parts += [content, next_tag]
            start, end = end, end + len(content) + len(next_tag)
            if role == "assistant":
                spans.append((start, end))
        return Rendered("".join(parts), spans)
