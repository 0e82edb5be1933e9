"""Find and stream the records inside one JSON document, as in {"data": [...]} or an object keyed by id."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from packline.errors import PacklineError, Problem, Setting
from packline.model.conventions import keys
from packline.model.conventions.keys import names_a_schema, usual_name
from packline.sources.files.base import FileOptions, choice_of_records
from packline.sources.files.chunks import Line
from packline.sources.files.decoding import SourceFile, damaged, first_bytes
from packline.sources.files.json_files.json_arrays import JsonArray
from packline.sources.files.json_files.json_members import Members
from packline.sources.limits import MAX_RECORD_BYTES
from packline.sources.schemas.field_names import HARMLESS, Meaning, meaning_of
from packline.sources.schemas.shapes import is_call, is_tool, role_of
from packline.sources.split_names import splits_in

Path = tuple[str, ...]

_HEAD_BYTES = 1 << 20  # of each member, while the records are being looked for
_MOST_MEMBERS, _MOST_OPENED, _MOST_DEPTH = 100, 10, 3
_MOST_SHARED_BYTES = 4096  # of a member that every record gets, if no schema reads that member
# Under such a key, a list or an object holds the turns of one chat.
_TURNS = re.compile(r"(messages|conversations?|(chat_)?history|dialog(ue)?|chat|turns?|rounds?)[\d_]*")
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class JsonDocument(JsonArray):
    path: Path = ()
    shared: bytes = b""  # the members that stand beside the records, as JSON. Each record gets them

    def _lines(self) -> Iterator[Line]:
        try:
            blocks, line = _value_at(self.file, self.path)
            for piece in self._split(blocks, line) if self.in_array else self._keyed(blocks, line):
                yield _with_members(self.shared, piece)
        except ValueError:
            raise damaged(self.file.place, "an object in the JSON has a value with no key") from None

    def _keyed(self, blocks: Iterator[bytes], line: int) -> Iterator[Line]:
        members = Members(blocks)
        for number, (key, value) in enumerate(members, 1):
            piece = self._checked(
                first_bytes(value, MAX_RECORD_BYTES + 1), line + members.breaks, number, False
            )
            if isinstance(piece, bytes) and piece.startswith(b"["):
                piece = b'{"messages": %b}' % piece
            yield _with_members(b'"id": ' + json.dumps(key).encode(), piece)
        if not (members.is_closed and members.is_last):
            raise damaged(self.file.place, "the JSON is not one whole object", line + members.breaks)


def _with_members(members: bytes, record: Line) -> Line:
    """Put members at the start of an object. Of two members with one key, the later one counts."""
    if not (members and isinstance(record, bytes) and record.startswith(b"{")):
        return record
    return b"{" + members + (b"" if record[1:].lstrip().startswith(b"}") else b",") + record[1:]


def _value_at(file: SourceFile, path: Path) -> tuple[Iterator[bytes], int]:
    """The blocks of the value at a path, and the line on which they start."""
    blocks, line = file.text_blocks(), 1
    for step in path:
        members = Members(blocks)
        blocks, line = next(
            ((value, line + members.breaks) for key, value in members if key == step), (iter([]), 0)
        )
    return blocks, line


class _Member(NamedTuple):
    key: str
    head: bytes  # the value, or its start if it is large

    @property
    def is_whole(self) -> bool:
        return len(self.head) < _HEAD_BYTES

    @property
    def opening(self) -> bytes:
        return self.head.lstrip()[:1]

    def first(self) -> Any:
        """The object, or the list's first item. An object that is too large to parse counts as empty."""
        text = self.head.decode(errors="replace").lstrip().removeprefix("[").lstrip()
        with suppress(ValueError, RecursionError):
            return _decode(text)[0]
        return {} if text.startswith("{") else None


class _Candidate(NamedTuple):
    path: Path
    in_array: bool
    first: dict[str, Any]  # the first record


class _Document:
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._objects: dict[Path, list[_Member]] = {}
        self.is_one = True  # false if the file is cut short, or has several documents

    def members(self, path: Path) -> list[_Member]:
        """The first members of the object at a path."""
        if path not in self._objects:
            own = self.member(path) if path else None
            members = Members(iter([own.head]) if own and own.is_whole else _value_at(self._file, path)[0])
            read = (_Member(key, first_bytes(value, _HEAD_BYTES)) for key, value in members)
            found = list(islice(read, _MOST_MEMBERS))
            if len(found) == _MOST_MEMBERS and not _is_keyed(found):
                found += read
            if not path and (len(found) != _MOST_MEMBERS or not _is_keyed(found)):
                self.is_one = members.is_closed and members.is_last
            self._objects[path] = found
        return self._objects[path]

    def member(self, path: Path) -> _Member | None:
        return next((each for each in self.members(path[:-1]) if each.key == path[-1]), None)

    def candidates(self, path: Path = ()) -> list[_Candidate] | None:
        """The places that may hold the records. None if the object at this path is itself a record."""
        members = self.members(path)
        lists = {
            each.key: first
            for each in members
            if each.opening == b"[" and type(first := each.first()) is dict
        }
        if _is_keyed(members):
            return [_Candidate(path, False, {"messages": []} if lists else members[0].first())]
        if any(_is_in_a_chat(key, first) for key, first in lists.items()):
            return None
        if names_a_schema([usual_name(each.key) for each in members if each.key not in lists]):
            return None
        found = [
            _Candidate((*path, key), True, first)
            for key, first in lists.items()
            if not (is_tool(first) or is_call(first) or usual_name(key) in keys.TOOL_LISTS)
        ]
        inner = [each.key for each in members if each.opening == b"{" and len(path) + 1 < _MOST_DEPTH]
        for key in inner[:_MOST_OPENED]:
            if (below := self.candidates((*path, key))) is None and usual_name(key) in keys.REQUESTS:
                return None
            found += below or []
        return found

    def shared(self, path: Path, skipped: list[Path]) -> bytes:
        """The members on the way to the records, which apply to all of them, such as a system prompt."""
        beside = [
            each
            for depth, step in enumerate(path)
            for each in self.members(path[:depth])
            if each.key != step and usual_name(each.key) != "id"
            if not any(other[: depth + 1] == (*path[:depth], each.key) for other in skipped)
        ]
        return b",".join(json.dumps(each.key).encode() + b":" + _shortened(each) for each in beside)


def _shortened(member: _Member) -> bytes:
    """A member's value, or just enough of a large one to be listed or doubted as an unused field."""
    value = member.head.strip()
    if member.is_whole:
        json.loads(value.decode(errors="replace"))  # a fault here would spoil every record
    if usual_name(member.key) in keys.MEANINGFUL and member.is_whole:
        return value
    if meaning_of(member.key) in HARMLESS and len(value) > 60:
        return b'"..."'
    return (
        value
        if len(value) <= _MOST_SHARED_BYTES
        else json.dumps(value[:200].decode(errors="ignore")).encode()
    )


def _is_in_a_chat(key: str, first: dict[str, Any]) -> bool:
    """Whether a list's first item is a turn or a segment, and so a part of a record."""
    if not set(map(usual_name, first)).isdisjoint(keys.MESSAGES):
        return False
    return bool(role_of(first) or _TURNS.fullmatch(usual_name(key))) or usual_name(key) == "segments"


def _is_keyed(members: list[_Member]) -> bool:
    """Whether an object's keys are ids, and its values are records that are alike."""
    names = [usual_name(each.key) for each in members]
    is_numbered = all(re.search(r"\d", name) for name in names[:10])
    if not members or any(_TURNS.fullmatch(name) or name in keys.MEANINGFUL for name in names):
        return False
    if all(each.opening == b"[" for each in members):
        return is_numbered and all(role_of(each.first()) for each in members[:2])
    if not all(each.opening == b"{" for each in members) or all(map(splits_in, names)):
        return False
    first, last = (set(map(usual_name, each.first())) for each in (members[0], members[-1]))
    if is_numbered and len(members) > 1:
        return bool(first & last) or len(members) >= _MOST_MEMBERS
    is_named = any(meaning_of(name) is Meaning.REPLY for name in names) and len(members) < 10
    return not is_named and (
        names_a_schema(first & last) or (len(members) > 2 and bool(first) and first == last)
    )


def find_document(file: SourceFile, options: FileOptions) -> JsonDocument | None:
    """The records inside a file that starts with an object. None if that object is itself a record."""
    document, given = _Document(file), options.records
    try:
        top = document.members(())
        if given is None and (not document.is_one or _has_columns(options, [each.key for each in top])):
            return None
        found = document.candidates() or []
        if given is not None:
            path, in_array = _named(document, given, found, file)
            return JsonDocument(file, in_array, path, document.shared(path, [each.path for each in found]))
        fitting = [
            each for each in found if _has_columns(options, each.first) or names_a_schema(_names(each.first))
        ]
        likely = fitting or [
            each for each in found if not each.path or meaning_of(each.path[-1]) is not Meaning.METADATA
        ]
        if len(likely) > 1:
            raise PacklineError(
                Problem("the JSON has several lists of records.", _choices(likely), file=str(file.place))
            )
        if not likely:
            return None
        return JsonDocument(file, likely[0].in_array, likely[0].path, document.shared(likely[0].path, []))
    except (ValueError, RecursionError):
        if given is None:
            return None  # reading the object as a record will say where it is broken
        raise damaged(file.place, "the JSON around the records is not valid") from None


def _names(record: dict[str, Any]) -> list[str]:
    return list(map(usual_name, record))


def _has_columns(options: FileOptions, names: Any) -> bool:
    present = set(map(usual_name, names))
    wanted = [keys.outer_keys(str(column)) for column in options.columns]
    return bool(wanted) and all(not present.isdisjoint(map(usual_name, each)) for each in wanted)


def _named(document: _Document, records: str, found: list[_Candidate], file: SourceFile) -> tuple[Path, bool]:
    """The path that `records` names, and whether the value there is an array."""
    if not document.is_one:
        raise not_a_document(file, "it is cut short, or has several objects")
    if records == ".":
        return (), False
    path: Path = ()
    rest, member = records, None
    while rest and (member is None or member.opening == b"{"):
        starts = [each for each in document.members(path) if f"{rest}.".startswith(f"{each.key}.")]
        if (member := max(starts, key=lambda each: len(each.key), default=None)) is None:
            break
        path, rest = (*path, member.key), rest[len(member.key) + 1 :]
    if rest or member is None or member.opening not in (b"[", b"{"):
        shown = keys.keys_of(dict.fromkeys(each.key for each in document.members(())))
        remedy = _choices(found) if found else "Check the source's `records`."
        problem = f"there is no list or object at {records!r:.80}. The JSON has {shown}."
        raise PacklineError(Problem(problem, remedy, file=str(file.place)))
    return path, member.opening == b"["


def not_a_document(file: SourceFile, why: str) -> PacklineError:
    problem = f"`records` is for a workbook or for one JSON object, but {why}."
    remedy = "Remove that key. To make several records of each, name a `transform` that yields them."
    return PacklineError(Problem(problem, remedy, file=str(file.place)))


def _choices(candidates: list[_Candidate]) -> tuple[str | Setting, ...]:
    return choice_of_records([".".join(each.path) or "." for each in candidates])
