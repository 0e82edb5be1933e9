"""Hide the markers from a template's logic, so that a marked chat is rendered just as the real chat is.

A marker is a numbered word that markers.py appends to each text. If the template saw it, a condition such as
`content.endswith("/nothink")` or `content|length > 500` could give a different answer.
"""

from collections.abc import Callable, Sequence
from typing import Any

from packline.chat.masking.replies.markers import MARKER, with_marker
from packline.chat.templates.base import RARE, Watcher
from packline.model.values.json_values import map_strings

# A template may cut an ending such as "/nothink" off a text. If it cuts more characters than this, the text
# counts as left out.
_LONGEST_ENDING = 32
_SIMPLE = frozenset([str, bool, int, type(None)])


class Unmarking:
    """A `Watcher` that hides one chat's markers. It passes operations on to the `inner` watcher, if any."""

    def __init__(self, inner: Watcher | None) -> None:
        self.inner = inner
        # Results are cached, because rendering the prompt for each reply repeats the operations on all the
        # earlier messages.
        self._results: dict[tuple[Any, ...], Any] = {}

    def apply(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        for arg in args:
            if isinstance(arg, str) and RARE in arg:
                break
        else:
            return self.inner.apply(name, function, args, kwargs) if self.inner else function(*args, **kwargs)
        if kwargs or not _SIMPLE.issuperset(map(type, args)):
            return self._apply_to_marked(name, function, args, kwargs)
        if (result := self._results.get(key := (name, *args))) is None:
            result = self._apply_to_marked(name, function, args, kwargs)
            if type(result) in _SIMPLE:
                self._results[key] = result
        return result

    def _apply_to_marked(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Run an operation on the unmarked texts. A result made of those texts keeps their markers."""

        def run(given: Sequence[Any]) -> Any:
            return (
                self.inner.apply(name, function, given, kwargs) if self.inner else function(*given, **kwargs)
            )

        bare = [_unmarked(arg) if isinstance(arg, str) else arg for arg in args]
        real = run(bare)
        if isinstance(real, int | float):
            return real
        marked = run(args)
        if not isinstance(real, str | list | tuple):
            return marked if type(marked) is type(real) else real
        if _agree(marked, real):
            return marked
        # The marker changed the result, as it does for `content[:-1]`. So take the real result, and put the
        # marker back at its end.
        markers = list(MARKER.finditer(args[0])) if isinstance(args[0], str) else []
        if len(markers) != 1:
            return real
        if not isinstance(real, str):
            return _with_marker_in_last_piece(real, markers[0][0])
        is_kept = real.strip() and len(bare[0]) - len(real) <= _LONGEST_ENDING
        return with_marker(real, markers[0][0]) if is_kept else real

    def search(self, text: str, strings: frozenset[str]) -> None:
        if self.inner:
            self.inner.search(text, strings)

    def lose_track(self) -> None:
        if self.inner:
            self.inner.lose_track()


def _unmarked(text: str) -> str:
    return type(text)(MARKER.sub("", text))  # keeps the type, which may be Jinja's `Markup`


def _agree(marked: Any, real: Any) -> bool:
    """Whether two results are equal apart from markers.

    The results of a split do not agree if the last piece is only a marker.
    """
    if isinstance(marked, list | tuple):
        has_lone_marker = any(type(each) is str and MARKER.fullmatch(each.strip()) for each in marked[-1:])
        return not has_lone_marker and map_strings(list(marked), _unmarked, keys=False) == list(real)
    return isinstance(marked, str) and _unmarked(marked) == real


def _with_marker_in_last_piece(pieces: list[Any] | tuple[Any, ...], marker: str) -> Any:
    """Add the marker to the last piece that is not blank.

    A tuple comes from `partition`. Its middle item is the separator, which does not count as a piece.
    """
    step = 2 if isinstance(pieces, tuple) else 1
    filled = [n for n in range(0, len(pieces), step) if type(pieces[n]) is str and pieces[n].strip()]
    return type(pieces)(
        with_marker(each, marker) if [n] == filled[-1:] else each for n, each in enumerate(pieces)
    )
