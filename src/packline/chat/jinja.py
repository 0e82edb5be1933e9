"""Run a Jinja chat template the way transformers does, in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from packline.chat.template import Message
from packline.errors import RecipeError, Rejected

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

Tools = list[dict[str, Any]] | None


class JinjaRenderer:
    def __init__(
        self, source: str, variables: Mapping[str, Any], today: date, usual_tools: Tools = None
    ) -> None:
        """`usual_tools` stand in where a chat has none, for a template that can't do without."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_raise, strftime_now=datetime.combine(today, time()).strftime
        )
        try:
            tree = environment.parse(source)
            constants = {n.value for n in tree.find_all(nodes.Const) if isinstance(n.value, str)}
            self.literal_text = " ".join(n.data for n in tree.find_all(nodes.TemplateData))
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise RecipeError(f"The chat template, line {error.lineno}: {error.message}") from None
        except (SyntaxError, RecursionError) as error:
            raise RecipeError(f"The chat template can't be compiled ({error}). Check its blocks.") from None
        self.source = source
        self.constants = sorted(constants)
        self._variables = {"documents": None, **variables}
        self._usual_tools = usual_tools

    def text(self, messages: Sequence[Message], tools: Tools = None, *, prompt: bool = False) -> str:
        """With `prompt`, the text goes on to where the model would start its reply."""
        try:
            return self._template.render(
                self._variables,
                messages=messages,
                tools=tools or self._usual_tools,
                add_generation_prompt=prompt,
            )
        except Exception as error:  # a template can fail in any way that Python can
            why = str(error)[:300].rstrip(".")
            raise Rejected("template_refused", f"The chat template refuses this chat: {why}.") from None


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
