"""The recipe's settings for turning examples into tokens, and the templates built from them."""

import datetime
import json

import msgspec

from packline.chat.masking.replies.template import JinjaTemplate
from packline.chat.masking.yizhao import YizhaoTemplate
from packline.chat.templates.base import Template
from packline.chat.templates.jinja import CHATML, JinjaRenderer, Tools
from packline.chat.templates.probes import TOOLS
from packline.media.families import AnyFamily
from packline.model.example import SplitTurns
from packline.tokenizers import Tokenizer, TokenizerFiles
from packline.tokenizers.named import NamedTokens

BUILT_IN_TEMPLATES = ["chatml", "yizhao", "none"]


class Settings(msgspec.Struct, frozen=True):
    template: str = "none"  # Jinja source, or the name of a built-in template
    tool_template: str | None = None  # for chats with tools, if the model has one
    variables: str = "{}"  # as JSON text, since a template may print keys in their order
    date: datetime.date = datetime.date(2025, 1, 1)
    stops: list[str] = []
    split_turns: SplitTurns = "auto"
    named: dict[str, str] = {}  # overrides of the model's named tokens, such as "eos_token"
    images: AnyFamily | None = None
    image_template: str | None = None  # for chats with images, if the model's processor has its own


def build_templates(
    settings: Settings, tokenizer: Tokenizer, files: TokenizerFiles, named: NamedTokens
) -> list[Template]:
    """Build the default template, then the one for tools if there is one. `none` gives an empty list."""
    if settings.template == "none":
        return []
    if settings.template == "yizhao":
        return [YizhaoTemplate(tokenizer)]
    stop_ids = [named.end_id, *files.stop_ids]
    stops = [*(text for text, token in tokenizer.added.items() if token.id in stop_ids), *settings.stops]
    variables = named.texts | json.loads(settings.variables)

    def build(source: str, usual_tools: Tools) -> Template:
        return JinjaTemplate(JinjaRenderer(source, variables, settings.date, usual_tools), tokenizer, stops)

    usual = build(CHATML if settings.template == "chatml" else settings.template, None)
    return [usual, build(settings.tool_template, TOOLS)] if settings.tool_template else [usual]
