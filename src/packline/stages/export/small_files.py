"""Let small files share a task and a shard, since each of those has a fixed cost."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple

import xxhash

from packline.sizes import growing_sizes, stretches
from packline.sources.files.chunks import Chunk
from packline.stages.export.shards import Exported, Exporter

FEWEST_TO_GROUP = 100  # a source with fewer files is not grouped, so a new file builds only its own shard

_FILE_BYTES = 2000  # opening a file costs about as much as reading this many bytes of records


class Candidate(NamedTuple):
    name: str
    size: int
    kind: object  # only neighbours of one kind can share a shard. None if the file must stay alone


def group_sizes(files: Iterable[Candidate], shard_bytes: int) -> Iterator[int]:
    """Cut a list of files into groups, and yield the number of files in each.

    A hash of a file's name decides whether a group ends with that file, and a larger file is more likely to
    end one. So a new file changes only the group that it falls in.
    """
    usual = shard_bytes // 8
    largest = min(usual // 2, next(growing_sizes(shard_bytes)))  # a larger file would be cut into parts
    for kind, alike in groupby(files, lambda file: file.kind if file.size < largest else None):
        count = size = 0
        for file in alike:
            cost = file.size + _FILE_BYTES
            count, size = count + 1, size + cost
            if (
                kind is None
                or size > 4 * usual
                or xxhash.xxh3_64_intdigest(file.name.encode()) % usual < cost
            ):
                yield count
                count = size = 0
        if count:
            yield count


class _File(NamedTuple):
    number: int
    folder: str
    chunks: list[Chunk]


def export_group(exporter: Exporter, files: Sequence[tuple[str, Iterable[Chunk]]]) -> list[Exported]:
    """Export a group, given each file's folder and chunks. Most groups make one shard."""
    made: list[Exported] = []
    waiting: list[_File] = []
    size = 0
    for number, (folder, chunks) in enumerate(files):
        parts = stretches(chunks, growing_sizes(exporter.shard_bytes), lambda chunk: chunk.size)
        first = list(islice(parts, 2))
        if waiting and (len(first) > 1 or size > exporter.shard_bytes):
            made += _shards_of(exporter, waiting)
            waiting, size = [], 0
        if len(first) > 1:
            made += [exporter.shard_of(part)._replace(file=number) for part in chain(first, parts)]
        else:
            waiting.append(_File(number, folder, first[0] if first else []))
            size += sum(chunk.size for chunk in waiting[-1].chunks)
    return made + _shards_of(exporter, waiting)


def _shards_of(exporter: Exporter, files: list[_File]) -> list[Exported]:
    if not any(file.chunks for file in files):
        return []
    made = exporter.shard_of_files([file.chunks for file in files])._replace(file=files[0].number)
    by_folder = [list(own) for _, own in groupby(files, lambda file: file.folder)]
    if made.shard.names_files and len(by_folder) > 1:  # the path of an image starts from its file's folder
        return [each for own in by_folder for each in _shards_of(exporter, own)]
    return [made]
