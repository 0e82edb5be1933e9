"""`packline versions`, `packline path`, `packline tag` and `packline diff`."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from datetime import UTC
from typing import Any

import msgspec

from packline.errors import ArgumentError, PacklineError, disk_errors, one_line, version_errors
from packline.output.history import names
from packline.output.history.folder import Latest, Output
from packline.output.history.lease import leases_in
from packline.output.search.diff import OpenedVersion, compare, compare_records
from packline.output.search.difference import Change, Difference, ListedRecord
from packline.output.version import read_version, whole_version
from packline.sizes import show_size

log = logging.getLogger("packline")

_HEADINGS = ("VERSION", "MADE (UTC)", "RECORDS", "ROWS", "TOKENS", "LENGTH", "TRAINER", "SIZE", "TAGS")


def list_versions(location: str, *, as_json: bool) -> None:
    with disk_errors():
        output = names.split_name(location)[0]
        names.require_output(output)
        latest, tags, leases = _latest_if_sound(output), output.tags(), leases_in(output)
        tags = ({"latest": latest.fingerprint} if latest else {}) | tags
        fingerprints = names.newest_first(output, names.fingerprints_in(output), leases)
        for name in [name for name, tagged in tags.items() if tagged not in fingerprints]:
            log.warning(f"{name} names {tags[name]}, which is gone.")
        listed = output.root.each(lambda each: _described(output, each, tags), fingerprints)
    if as_json:
        print(json.dumps(listed))
        return
    table = [_HEADINGS, *map(_cells, listed)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print(one_line("  ".join(map(str.ljust, cells, widths)).rstrip()))


def _latest_if_sound(output: Output) -> Latest | None:
    """A damaged `latest.json` is only a warning here, since the user needs the list to set it again."""
    try:
        return output.latest_or_raise()
    except PacklineError as error:
        log.warning(error.args[0])
        return None


def _described(output: Output, fingerprint: str, tags: dict[str, str]) -> dict[str, Any]:
    described: dict[str, Any] = {
        "fingerprint": fingerprint,
        "output": str(output.version(fingerprint)),
        "tags": [name for name, tagged in tags.items() if tagged == fingerprint],
        "is_latest": tags.get("latest") == fingerprint,
        "made": names.written_at(output, fingerprint).astimezone(UTC).isoformat(timespec="seconds"),
    }
    if (version := whole_version(output.version(fingerprint))) is None:
        return described | {"is_damaged": True}
    return described | {
        "trainer": version.layout.trainer,
        "format": version.layout.format,
        "length": version.settings["pack"]["length"],
        "bytes": sum(file.size for file in version.stored_files)
        + (version.images.size if version.images else 0),
        "records": msgspec.to_builtins(version.records),
        "splits": {name: msgspec.to_builtins(split.tally) for name, split in version.splits.items()},
    }


def _cells(version: dict[str, Any]) -> tuple[str, ...]:
    facts = ["damaged", *[""] * 5]
    if "is_damaged" not in version:
        rows, tokens = (sum(split[key] for split in version["splits"].values()) for key in ("rows", "tokens"))
        facts = [*map(_shown, (version["records"]["kept"], rows, tokens, version["length"] or "any"))]
        facts += [version["trainer"], show_size(version["bytes"])]
    return version["fingerprint"], version["made"][:16].replace("T", " "), *facts, ", ".join(version["tags"])


def tag_version(location: str, name: str, version: str | None, *, delete: bool) -> None:
    with version_errors():
        output, own_name = names.split_name(location)
        names.require_output(output)
        if delete and version is not None:
            raise ArgumentError("--delete takes only OUTPUT and NAME. Leave VERSION out.")
        if delete:
            print(one_line(f"Deleted the tag {name}, which named {names.untag(output, name)}."))
            return
        fingerprint = _fingerprint_in(output, own_name if version is None else version)
        before = names.tag(output, name, fingerprint)
    was = f" It named {before} before." if before not in (None, fingerprint) else ""
    print(one_line(f"{name} names {fingerprint}.{was}"))


def _fingerprint_in(output: Output, version: str) -> str:
    """Resolve `version` to a fingerprint. It may be a fingerprint, a tag, a folder or OUTPUT@NAME."""
    if not {"/", "@"} & set(version):
        return names.fingerprint_of(output, version)
    folder = names.find_version(version).real()
    if folder.parent != output.root.real():
        raise ArgumentError(f"{folder} is not in {output.root}. Give one of that output's own versions.")
    return names.fingerprint_of(output, folder.name)


def diff_versions(old: str, new: str, listed: int, *, as_json: bool) -> None:
    with version_errors(on_one_line=False):
        was, now = (
            OpenedVersion(folder, read_version(folder)) for folder in map(names.find_version, (old, new))
        )
        difference = compare(was, now, compare_records(was, now, listed))
    if as_json:
        print(json.dumps(msgspec.to_builtins(difference)))
    else:
        print(*map(one_line, _lines(difference)), sep="\n")


def _lines(difference: Difference) -> Iterator[str]:
    yield from (f"Old: {difference.old}", f"New: {difference.new}", "")
    for title, changes in {"Settings": difference.settings, "Counts": difference.counts}.items():
        yield f"{title}:" if changes else f"{title}: the same."
        yield from (_change_line(key, change, title == "Counts") for key, change in changes.items())
    records = difference.records
    assert records
    yield f"Records: {records.sentence}"
    if records.compared_by == "tokens":
        yield (
            "A version of packline 0.1.0 has no hashes of its records, so their tokens were compared. A "
            "record that is cut or tokenized in another way counts as removed and added."
        )
    for kind, first in records.first.items():
        yield from (f"  {kind}: {_record_line(record)}" for record in first)
        if first and (more := getattr(records, kind) - len(first)):
            yield f"  {kind}: {more:,} more (see -n)"


def _change_line(key: str, change: Change, is_count: bool) -> str:
    if is_count:
        old, new = change.old or 0, change.new or 0
        return f"  {key}: {old:,} -> {new:,} ({new - old:+,})"
    return f"  {key}: {_setting(change.old)} -> {_setting(change.new)}"


def _record_line(record: ListedRecord) -> str:
    split = f"{record.old_split} -> {record.split}" if record.old_split else record.split
    place = f"{record.file}, line {record.line} ({split}, row {record.row})"
    return f"{place}: {record.text}" if record.text else place


def _setting(value: Any) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _shown(value: int | str) -> str:
    return f"{value:,}" if isinstance(value, int) else value


def print_path(output: str) -> None:
    with disk_errors():
        folder = str(names.find_version(output))
    if sys.stdout.isatty():
        print(one_line(folder))
    else:  # as in `$(packline path out)`, which needs the exact, unescaped name
        sys.stdout.buffer.write(os.fsencode(folder) + b"\n")
