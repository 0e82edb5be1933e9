"""`packline find`, and what it prints."""

import json
import logging

import msgspec

from packline.cli.console import counted
from packline.errors import ArgumentError, is_unicode, one_line, version_errors
from packline.output.history import names
from packline.output.search.find import Match, find_matches
from packline.output.version import read_version

log = logging.getLogger("packline")

_LONGEST = 500


def find(output: str, text: str | None, where: list[tuple[str, str]], *, as_json: bool) -> None:
    if text is None and not where:
        raise ArgumentError("Say what to find, with --text WORDS or --where FIELD=VALUE.")
    if text is not None and not (0 < len(text.strip()) <= _LONGEST and is_unicode(text)):
        raise ArgumentError(f"--text: give 1 to {_LONGEST} characters, in UTF-8.")
    with version_errors(on_one_line=False):
        version = read_version(folder := names.find_version(output))
        matches = find_matches(folder, version, text, where)
    if kinds := version.settings["curate"].get("redact"):  # finding nothing would mislead
        log.warning(
            f"This version was redacted ({', '.join(kinds)}). No record can be found by such a value."
        )
    if as_json:
        print(json.dumps(msgspec.to_builtins(matches)))
        return
    for match in matches:
        print(one_line(_line(match)))
    records = len({(each.file, each.line) for each in matches})
    rows = len({(each.split, each.row) for each in matches})
    found = f"{counted(records, 'record')} in {counted(rows, 'row')}" if matches else "no record"
    print(one_line(f"Found {found}. Searched {folder}"))


def _line(match: Match) -> str:
    record = f"{match.file}, line {match.line}" + ("" if match.id is None else f", id {match.id!s:.200}")
    return f"{record} ({match.split}, row {match.row})" + (f": {match.text}" if match.text else "")
