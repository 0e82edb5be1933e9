"""Parse one line of JSON, within the limits on a record."""

import codecs
import json
from typing import Any

import msgspec

from packline.errors import Rejected
from packline.sources.files.base import MAX_RECORD_BYTES, not_utf8, too_large

MAX_DEPTH = 200

_decode = msgspec.json.Decoder().decode
_TOO_DEEP = f"The record is nested more than {MAX_DEPTH} levels deep. Flatten it."


def parse_line(line: bytes) -> dict[str, Any] | None:
    """The line's record, or None if the line is blank."""
    if len(line) > MAX_RECORD_BYTES:
        raise Rejected(*too_large("The record", "Split it, and put one record on each line."))
    try:
        record = _decode(line)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        text = _text(line)
        if not text.strip():
            return None
        try:
            record = parse_leniently(text.rstrip("\r\n"))
        except json.JSONDecodeError as error:
            where = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise Rejected(
                "broken_json", f"The line is not valid JSON ({where}). Fix it or remove it."
            ) from None
    if type(record) is list and record and all(map(_is_message, record)):
        record = {"messages": record}
    if type(record) is not dict:
        raise Rejected("not_a_chat", 'The record is not a JSON object. Write it as {"messages": [...]}.')
    # A parser's own limit depends on the depth of the stack, which differs between engines.
    if (
        len(line) > 2 * MAX_DEPTH
        and line.count(b"[") + line.count(b"{") > MAX_DEPTH
        and deeper_than(record, MAX_DEPTH)
    ):
        raise Rejected("too_deep", _TOO_DEEP)
    return record


def _is_message(value: Any) -> bool:
    return type(value) is dict and (value.keys() >= {"role", "content"} or value.keys() >= {"from", "value"})


def _text(line: bytes) -> str:
    try:
        # Files that were joined end to end have a byte-order mark on later lines too.
        return line.removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise Rejected(*not_utf8(f"Byte {error.start + 1} of the record")) from None


def parse_leniently(text: str) -> Any:
    """Python's parser also takes NaN, huge numbers and lone surrogates, which may be in unused fields."""
    try:
        return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 640 else float(digits))
    except RecursionError:
        raise Rejected("too_deep", _TOO_DEEP) from None


def deeper_than(value: Any, depth: int) -> bool:
    level: list[Any] = [value] if type(value) in (dict, list) else []
    while level and (depth := depth - 1) >= 0:
        children = (child for each in level for child in (each.values() if type(each) is dict else each))
        level = [child for child in children if type(child) in (dict, list)]
    return bool(level)
