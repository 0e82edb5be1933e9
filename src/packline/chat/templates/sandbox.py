"""The Jinja environment of transformers' chat templates."""

import json
from datetime import date, datetime, time
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
_PLAIN = frozenset([bool, int, str])
_MOST_CACHED_CHARACTERS = 1 << 18  # the most characters of JSON that `_ToJson` caches


class _InlineLookups(CodeGenerator):
    """Compiles `message.role` to a look-up in a dict, which calls the sandbox only if it finds nothing."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if not isinstance(node.node, nodes.Name) or node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
            return
        variable = frame.symbols.ref(node.node.name)
        self.write(
            f"({variable}[{node.attr!r}] if type({variable}) is dict and {node.attr!r} in {variable} else "
        )
        super().visit_Getattr(node, frame)
        self.write(")")


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox with the same rules, but with faster attribute lookups.

    Without these shortcuts, looking up attributes takes two thirds of the rendering time.
    """

    code_generator_class = _InlineLookups
    _verdicts: ClassVar[dict[tuple[type, str], bool]] = {}

    def __init__(self, today: date) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
        self.filters["tojson"] = _ToJson()
        self.globals.update(raise_exception=_raise, strftime_now=datetime.combine(today, time()).strftime)

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in _DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        elif (kind is Namespace or kind is LoopContext) and attribute[0] != "_":
            value = getattr(obj, attribute, None)
            if type(value) in _PLAIN:
                return value
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Cache Jinja's answer, which depends only on the object's type and the attribute's name."""
        key = type(obj), attr
        if key not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]


class _GenerationTag(Extension):
    """Accepts `{% generation %}` and only prints its body, since packline finds replies without the tag."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _ToJson:
    """transformers' `tojson` filter, with a cache.

    A chat is rendered many times with the same tool and call objects, so each object's JSON is cached by its
    `id`. That is safe because neither packline nor a template changes these objects between renderings.
    """

    def __init__(self) -> None:
        # The cache also holds each value itself, so that no other object can reuse its `id`.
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
            if self._size > _MOST_CACHED_CHARACTERS:
                self._printed, self._size = {}, 0
            text = json.dumps(
                value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
            )
            self._printed[key] = value, text
            self._size += len(text)
        return self._printed[key][1]


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
