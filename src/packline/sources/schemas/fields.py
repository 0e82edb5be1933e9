"""Keep track of which of a record's fields a schema uses, at every depth."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from packline.errors import Rejected
from packline.model.conventions.keys import Record, folded, is_known, is_missing, keys_of, odd_spellings
from packline.model.reasons import NO_SCHEMA


class Unused(NamedTuple):
    path: str  # such as `messages.content.note`. A path has no positions, so it stands for every message
    value: Any
    in_message: bool = False
    is_harmless: bool = False  # the recipe or the field's format says that it is no part of the sample


class Reading:
    """The state of reading one record."""

    def __init__(self, ignored: Collection[str] = (), task: str | None = None) -> None:
        self.task = task  # `kto` or `rl`. The other tasks read records alike
        self.ignored = ignored  # folded paths, which schemas don't get to see
        self.objects: list[Fields] = []
        self.set_aside: list[Unused] = []
        self.is_translated = False  # the chat came in another form than OpenAI's
        self.question: list[str] = []  # the paths that the prompt came from, if it is a string
        self.image_indexes: list[Any] = []  # from the parts that name an image by its place in a column

    def close(self) -> None:
        """Drop the objects, which point back here, so that the record is freed without a collection."""
        self.set_aside, self.objects = list(self.unused()), []

    def unused(self) -> Iterator[Unused]:
        for each in self.objects:
            for name, value in each.rest().items():
                yield Unused(each.path_of(name), value, each.in_message)
        yield from self.set_aside


class Fields:
    """An object in a record, with its known keys in their usual spelling and without its missing values."""

    __slots__ = (
        "_given",
        "_ignored",
        "_mapped",
        "_paths",
        "_used",
        "in_message",
        "path",
        "reading",
        "values",
    )

    def __init__(
        self,
        given: Record,
        reading: Reading,
        path: str = "",
        *,
        in_message: bool = False,
        paths: Mapping[str, str] | None = None,
    ) -> None:
        """`paths` says where each key came from, for the keys that a source's `columns` has filled."""
        self.reading, self.path, self.in_message, self._given = reading, path, in_message, given
        self.values = {key: value for key, value in given.items() if not is_missing(value)}
        self._paths, self._mapped = dict(paths or ()), paths or ()
        if odd := odd_spellings(given):
            self._paths |= {name: self.path_of(key) for key, name in odd.items()}
            self.values = {odd.get(key, key): value for key, value in self.values.items()}
        self._used: set[str] = set()
        self._ignored: Record = {}
        if reading.ignored:
            for name in [name for name in self.values if folded(self.path_of(name)) in reading.ignored]:
                self._ignored[name] = self.values[name]
                self.set_aside(name)
        reading.objects.append(self)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def get(self, name: str) -> Any:
        """Look at a value, without counting it as used."""
        return self.values.get(name)

    def take(self, name: str) -> Any:
        self._used.add(name)
        return self.values.get(name)

    def first(self, names: Collection[str]) -> str | None:
        """The first of these keys that has a value."""
        return next((name for name in names if name in self.values), None)

    def has_null(self, name: str) -> bool:
        return name in self._given and name not in self.values

    def rest(self) -> Record:
        return {name: value for name, value in self.values.items() if name not in self._used}

    def for_template(self) -> Record:
        """The keys that packline does not read. Ignoring such a key does not hide it from the template."""
        return self.rest() | {name: value for name, value in self._ignored.items() if not is_known(name)}

    def path_of(self, name: str) -> str:
        return self._paths.get(name) or (f"{self.path}.{name}" if self.path else name)

    def is_mapped(self, name: str) -> bool:
        """Whether a source's `columns` filled this key."""
        return name in self._mapped

    def open(self, name: str, value: Record | None = None) -> "Fields":
        """Take the object under a key, or one `value` from the list there."""
        given = self.take(name)
        path = self.path_of(name)
        return Fields(given if value is None else value, self.reading, path, in_message=self.in_message)

    def set_aside(self, name: str) -> None:
        """Remove a field that is known to be no part of the sample. It is still listed as unused."""
        if name in self.values:
            self.reading.set_aside.append(Unused(self.path_of(name), self.values.pop(name), is_harmless=True))

    def adopt(self, name: str, holder: "Fields", key: str) -> None:
        """Move `holder`'s field `key` here, under a new name. The field keeps its path."""
        self._paths[name], self.values[name] = holder.path_of(key), holder.values.pop(key)
        self._used.discard(name)

    def absorb(self, name: str, value: Record | None = None) -> None:
        """Replace the object under a key with its fields, apart from any that this object has already."""
        inner = self.open(name, value)
        del self.values[name]
        for key in [key for key in inner.values if key not in self.values]:
            self.adopt(key, inner, key)

    def missing(self, wanted: str) -> Rejected:
        return Rejected(NO_SCHEMA, f"Expected {wanted}, but the record has {keys_of(self._given)}.")
