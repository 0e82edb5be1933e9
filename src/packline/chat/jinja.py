"""Run a Jinja chat template the way transformers does, in a sandbox."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from packline.chat.template import Chat
from packline.errors import RecipeError, Rejected

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# Some templates print today's date, which would make each day's output different.
_TODAY = datetime(2025, 1, 1)


class JinjaRenderer:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_raise, strftime_now=_TODAY.strftime)
        try:
            tree = environment.parse(source)
            self.constants = sorted({n.value for n in tree.find_all(nodes.Const) if isinstance(n.value, str)})
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise RecipeError(f"The chat template, line {error.lineno}: {error.message}") from None
        self._variables = {**named_tokens, "tools": None, "documents": None}

    def text(self, chat: Chat, *, generation_prompt: bool = False) -> str:
        messages = [{"role": role, "content": content} for role, content in zip(*chat, strict=True)]
        try:
            return self._template.render(
                self._variables, messages=messages, add_generation_prompt=generation_prompt
            )
        except Exception as error:  # a template can fail in any way that Python can
            raise Rejected("template_refused", f"The chat template refuses this chat: {error}") from None


class _GenerationTag(Extension):
    """`{% generation %}` only prints its body: replies are found without it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
