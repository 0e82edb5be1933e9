"""A file's records, as the export stage's tasks get them."""

from packline.errors import Rejected
from packline.sources.files.base import FileOptions
from packline.sources.files.detect import detect
from packline.sources.json_parsing import parse_line
from packline.storage import place_of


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
