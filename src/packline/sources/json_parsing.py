"""Parse JSON, within the limits on a record."""

import json
from typing import Any

from packline.errors import Rejected
from packline.model.conventions.keys import ROLE_AND_CONTENT, Record
from packline.model.reasons import BROKEN_JSON, NO_SCHEMA
from packline.model.values.json_values import deeper_than
from packline.sources.limits import MAX_RECORD_BYTES, not_utf8, too_deep, too_large

MAX_DEPTH = 200

# Python's parser accepts NaN and half of a surrogate pair, which real files have in unused fields.
# Python refuses to convert a very long run of digits to an integer, so such a number becomes a float.
_decode = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 640 else float(digits)
).decode


as_json = json.JSONEncoder(ensure_ascii=False).encode


def parse_json(text: str) -> Any:
    try:
        return _decode(text)
    except RecursionError:
        raise too_deep("The record", MAX_DEPTH) from None


def parse_line(line: bytes) -> Record | None:
    """The line's record, or None if the line is blank."""
    if len(line) > MAX_RECORD_BYTES:
        raise too_large("The record", "Split it, and put one record on each line.")
    try:
        text = line.decode("utf-8-sig")  # concatenated files have a byte-order mark on later lines too
        if not text or text.isspace():
            return None
        record = parse_json(text.rstrip("\r\n"))
    except UnicodeDecodeError as error:
        raise not_utf8(f"Byte {error.start + 1} of the record") from None
    except json.JSONDecodeError as error:
        where = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise Rejected(
            BROKEN_JSON, f"The line is not valid JSON ({where}).", "Fix it or remove it."
        ) from None
    if type(record) is list and record and all(map(_is_message, record)):
        record = {"messages": record}
    if type(record) is not dict:
        raise Rejected(NO_SCHEMA, "The record is not a JSON object.", 'Write it as {"messages": [...]}.')
    # Check the depth here: the parser's own limit depends on the stack, which differs between engines.
    if (
        len(line) > 2 * MAX_DEPTH
        and line.count(b"[") + line.count(b"{") > MAX_DEPTH
        and deeper_than(record, MAX_DEPTH)
    ):
        raise too_deep("The record", MAX_DEPTH)
    return record


def fault_of(line: bytes) -> str | None:
    """The reason why a line would be rejected, ignoring its encoding, or None if it parses."""
    try:
        parse_line(line.decode(errors="replace").encode())
    except Rejected as error:
        return error.reason
    return None


def _is_message(value: Any) -> bool:
    return type(value) is dict and any(value.keys() >= set(keys) for keys in ROLE_AND_CONTENT)
