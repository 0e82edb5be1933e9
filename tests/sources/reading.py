"""A file's records, as the export stage's tasks get them."""

from packline.errors import Rejected
from packline.places import place_of
from packline.sources.formats.base import FileOptions
from packline.sources.formats.detect import detect
from packline.sources.jsonl import parse_line


def save(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def part_of(path, **options):
    return detect(place_of(path), FileOptions(**options))


def numbered(lines):
    """Each record, or the reason why it is rejected, by its line."""
    found = {}
    for number, line in enumerate(lines, 1):
        try:
            record = parse_line(line) if isinstance(line, bytes) else line.reason
        except Rejected as error:
            record = error.reason
        if record is not None:
            found[number] = record
    return found


def by_line(path, **options):
    return numbered(part_of(path, **options).lines())


def records_in(path, **options):
    return list(by_line(path, **options).values())
