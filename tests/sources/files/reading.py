"""A file's records, as the export stage's tasks get them."""

from packline.errors import Rejected
from packline.sources.files.base import FileOptions
from packline.sources.files.detect import detect
from packline.storage import place_of


def save(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def part_of(path, **options):
    return detect(place_of(path), FileOptions(**options))


def numbered(*parts):
    """Each record, or the reason why it is rejected, by its line."""
    found, first = {}, 1
    for chunk in (chunk for part in parts for chunk in part.chunks(1000)):
        found |= {
            first + n: each.reason if isinstance(each, Rejected) else each for n, each in chunk.records()
        }
        first += len(chunk)
    return found


def by_line(path, **options):
    return numbered(part_of(path, **options))


def records_in(path, **options):
    return list(by_line(path, **options).values())
