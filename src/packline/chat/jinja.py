"""Run a Jinja chat template the way transformers does, in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from typing import Any, ClassVar, NoReturn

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

_DICT_ATTRIBUTES = frozenset(dir(dict))
_MOST_PRINTED = 1 << 18  # characters


class JinjaRenderer:
    def __init__(
        self, source: str, variables: Mapping[str, Any], today: date, usual_tools: Tools = None
    ) -> None:
        """`usual_tools` stand in where a chat has none, for a template that can't do without."""
        environment = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _ToJson()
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


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's own rules, with short cuts. Looking up attributes would be two thirds of a rendering."""

    _verdicts: ClassVar[dict[tuple[type, str], bool]] = {}

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """The answer depends on the object's type alone."""
        key = type(obj), attr
        if key not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]


class _ToJson:
    """The `tojson` of transformers. A chat is rendered many times, with the very same tools and calls.

    So a value's text is kept. That is right since neither packline nor a template changes a value in between.
    """

    def __init__(self) -> None:
        # Each value is kept with its text, so that no other object can get its `id`.
        self._printed: dict[tuple[Any, ...], tuple[Any, str]] = {}
        self._size = 0

    def __call__(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: Any = None,
        separators: Any = None,
        sort_keys: bool = False,
    ) -> str:
        key = id(value), ensure_ascii, indent, repr(separators), sort_keys
        if key not in self._printed:
            if self._size > _MOST_PRINTED:
                self._printed, self._size = {}, 0
            text = json.dumps(
                value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
            )
            self._printed[key] = value, text
            self._size += len(text)
        return self._printed[key][1]


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
