"""An instrumented copy of a template, which passes a watcher every operation that could inspect a text.

    {% if '/quiet' in m.content %}    calls    watcher.apply("in", function, ("/quiet", content), {})

A watcher may rely on this guarantee: without calling the watcher, the copy can only join texts, print them,
pass them around, and ask for their type or whether they are empty. If the template could get around the
guarantee, `watcher.lose_track()` is called.
"""

import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import date
from functools import partial, reduce, wraps
from typing import Any

from jinja2 import TemplateError, nodes
from jinja2.filters import FILTERS
from jinja2.runtime import Context, Macro
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from packline.chat.templates.base import Watcher
from packline.chat.templates.sandbox import Sandbox

_watcher: ContextVar[Watcher] = ContextVar("watcher")

_TYPE_TESTS = {
    *["defined", "undefined", "none", "boolean", "true", "false", "number", "integer", "float"],
    *["string", "mapping", "sequence", "iterable", "callable"],
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
    "in": lambda part, whole: part in whole,
    "notin": lambda part, whole: part not in whole,
}
# These filters are reported together with the comparison around them, as one operation. Far more texts agree
# on the result of `c|length > 0` than on the result of `c|length`.
_MEASURES = {name: FILTERS[name] for name in ("length", "lower", "upper")}

# The node types that `_Rewriter` is known to handle. Any other node, such as `{% autoescape %}`, could
# inspect a text without the watcher knowing.
_KNOWN_NODES = (
    *[nodes.Template, nodes.Output, nodes.For, nodes.If, nodes.Macro, nodes.CallBlock, nodes.FilterBlock],
    *[nodes.With, nodes.Assign, nodes.AssignBlock, nodes.Scope, nodes.Continue, nodes.Break],
    *[nodes.BinExpr, nodes.UnaryExpr, nodes.Name, nodes.NSRef, nodes.Literal, nodes.CondExpr, nodes.Filter],
    *[nodes.Test, nodes.Call, nodes.Getitem, nodes.Getattr, nodes.Slice, nodes.Concat, nodes.Compare],
    *[nodes.Pair, nodes.Keyword, nodes.Operand],
)
# Comparisons and key lookups on strings shorter than this skip the watcher. Most operations are of that kind,
# such as comparing a role. Watchers only care about markers and slots, which are longer.
_SHORTEST_WATCHED = 16
# `{% set a, b = text %}` splits a text into characters without calling the watcher. With at most this many
# targets, it fails on any longer text, and `render` notices that failure.
_MOST_UNPACKED = 16


class WatchedTemplate:
    def __init__(self, source: str, today: date) -> None:
        environment = _WatchedSandbox(today)
        tree = environment.parse(source)
        self._hides_rules = not all(map(_is_known, tree.find_all(nodes.Node)))
        self._template = environment.from_string(_Rewriter().visit(tree).set_environment(environment))

    def render(self, variables: Mapping[str, Any], watcher: Watcher) -> str:
        if self._hides_rules:
            watcher.lose_track()
        outer = _watcher.set(watcher)
        try:
            return self._template.render(variables)
        except Exception as error:
            if not isinstance(error, TemplateError):  # for example, a ValueError from unpacking a text
                watcher.lose_track()
            raise
        finally:
            _watcher.reset(outer)


def _is_known(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Tuple) and node.ctx != "load":
        return len(node.items) <= _MOST_UNPACKED
    return isinstance(node, _KNOWN_NODES) and getattr(node, "dyn_args", None) is None


def _apply(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _watcher.get().apply(name, function, args, kwargs)


class _WatchedSandbox(Sandbox):
    """Reports filters, tests, calls, subscripts and arithmetic to the watcher, through Jinja's own hooks."""

    intercepted_binops = frozenset(Sandbox.default_binop_table) - {"+"}  # `+` only joins texts

    def __init__(self, today: date) -> None:
        super().__init__(today)
        self.optimized = False  # no constant folding, since there is no watcher while the template compiles
        self.filters = {name: _reported(f"|{name}", each) for name, each in self.filters.items()}
        self.tests = {
            name: each if name in _TYPE_TESTS else _reported(f"is {name}", each)
            for name, each in self.tests.items()
        }
        self.filters |= {
            each.__name__: each for each in (_print, _iterate, _key, _slice, _compare, _compare_measure)
        }

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return _apply(operator, self.binop_table[operator], left, right)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and type(argument) is str and len(argument) < _SHORTEST_WATCHED:
            return obj[argument] if argument in obj else super().getitem(obj, argument)
        return _watcher.get().apply("[]", super().getitem, (obj, argument), {})

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(callee, Macro) or (callee is Namespace and not args):
            return super().call(context, callee, *args, **kwargs)
        kwargs.pop("_loop_vars", None)  # Jinja adds it for functions that read the template's variables
        if type(owner := getattr(callee, "__self__", None)) in (str, list, tuple, dict):
            name = callee.__name__
            return _apply(f".{name}", getattr(type(owner), name), owner, *args, **kwargs)
        call = partial(super().call, context)
        for name, known in self.globals.items():
            if callee is known:
                return _apply(name, partial(call, callee), *args, **kwargs)
        # The callee may contain a text, as `text.format` does.
        return _apply("()", call, callee, *args, **kwargs)


def _reported(name: str, function: Any) -> Callable[..., Any]:
    """Wrap a filter or test so that it goes through the watcher.

    Some filters and tests take Jinja's context as their first argument. The watcher does not get that
    argument.
    """

    @wraps(function)
    def reported(*args: Any, **kwargs: Any) -> Any:
        if takes_context:
            return _apply(name, partial(function, args[0]), *args[1:], **kwargs)
        return _apply(name, function, *args, **kwargs)

    takes_context = hasattr(function, "jinja_pass_arg")
    return reported


def _print(value: Any) -> Any:
    return value if isinstance(value, str) else _apply("print", str, value)


def _iterate(value: Any) -> Any:
    return _apply("iterate", list, value) if isinstance(value, str) else value


def _key(value: Any) -> Any:
    _watcher.get().apply("key", lambda key: {key: None}, (value,), {})
    return value


def _slice(value: Any, *bounds: Any) -> Any:
    return _apply("[]", operator.getitem, value, slice(*bounds))


def _compare(left: Any, name: str, right: Any) -> Any:
    if (
        type(left) is str
        and len(left) < _SHORTEST_WATCHED
        and (
            (type(right) is str and len(right) < _SHORTEST_WATCHED) or (type(right) is dict and name == "in")
        )
    ):
        return _COMPARISONS[name](left, right)
    return _watcher.get().apply(name, _COMPARISONS[name], (left, right), {})


def _compare_measure(measured: Any, measure: str, name: str, other: Any, is_left: bool) -> Any:
    """Report a filter and its comparison, such as `measured|length > other`, as one operation."""

    def compare(measured: Any, other: Any) -> Any:
        value = _MEASURES[measure](measured)
        return _COMPARISONS[name](*((value, other) if is_left else (other, value)))

    return _apply(f"|{measure} {name}" if is_left else f"{name} |{measure}", compare, measured, other)


class _Rewriter(NodeTransformer):
    """Turns the operations for which Jinja has no hook into calls of the filters above."""

    def visit_Output(self, node: nodes.Output | nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [
            each if isinstance(each, nodes.TemplateData | nodes.Const) else _through(_print, each)
            for each in node.nodes
        ]
        return node

    visit_Concat = visit_Output

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _through(_iterate, node.iter)
        return node

    def visit_Pair(self, node: nodes.Pair) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.key, nodes.Const):
            node.key = _through(_key, node.key)
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.arg, nodes.Slice):
            return node
        return _through(_slice, node.node, node.arg.start, node.arg.stop, node.arg.step)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        """`a < b < c` becomes `a < b and b < c`."""
        self.generic_visit(node)
        lefts = [node.expr, *(each.expr for each in node.ops[:-1])]
        links = map(_comparison, lefts, node.ops)
        return reduce(lambda first, second: nodes.And(first, second, lineno=node.lineno), links)


def _comparison(left: nodes.Expr, operand: nodes.Operand) -> nodes.Expr:
    for side, other in (left, operand.expr), (operand.expr, left):
        if isinstance(side, nodes.Filter) and side.name in _MEASURES and not (side.args or side.kwargs):
            return _through(_compare_measure, side.node, side.name, operand.op, other, side is left)
    return _through(_compare, left, operand.op, operand.expr)


def _through(function: Callable[..., Any], value: Any, *arguments: Any) -> nodes.Expr:
    """The node for `value | function(arguments)`."""
    given = [each if isinstance(each, nodes.Node) else nodes.Const(each) for each in arguments]
    return nodes.Filter(value, function.__name__, given, [], None, None, lineno=value.lineno)
