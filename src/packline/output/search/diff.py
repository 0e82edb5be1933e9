"""Compare two versions, matching records by content alone. Neither the store nor the recipe is needed."""

import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from packline.chat.vocabulary import Vocabulary
from packline.model.example import ROLES
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.model.values.json_values import strings_in
from packline.output.images import ImageList
from packline.output.origins import LINE_BITS, places_in
from packline.output.read_back import WrittenFile, all_origins, checked_rows, origin_columns, rows_from
from packline.output.search.difference import Change, Difference, ListedRecord, RecordChanges
from packline.output.version import RowFile, Version
from packline.output.vocabulary_file import read_vocabulary
from packline.storage import Place

_MOST_QUOTED = 100  # records quoted for each kind of change, since each quote reads a block
_QUOTED_CHARACTERS = 60
# Large odd factors. With them, a split's number or a copy's number can be added to a hash without collisions.
_SPLIT_FACTOR, _COPY_FACTOR = np.int64(0x2545F4914F6CDD1D), np.int64(0x1B873593CC9E2D51)


class OpenedVersion(NamedTuple):
    folder: Place
    version: Version


class _Records(NamedTuple):
    """One entry for each record, in input order, however many samples it gave."""

    contents: Ints
    places: Ints  # the input file's number, with the line number in the low bits
    splits: Ints
    rows: Ints


def compare(old: OpenedVersion, new: OpenedVersion, records: RecordChanges | None) -> Difference:
    settings, counts = (_changes(facts(old.version), facts(new.version)) for facts in (_settings, _counts))
    return Difference(str(old.folder), str(new.folder), settings, counts, records)


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Change]:
    return {key: Change(old.get(key), new.get(key)) for key in {**new, **old} if old.get(key) != new.get(key)}


def _flat(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value != []:
            yield prefix + key, value


def _settings(version: Version) -> dict[str, Any]:
    settings = dict(_flat(version.settings))
    settings["tokenizer_and_template.digest"] = settings.pop("tokenizer.digest")
    return settings | dict(_flat({"tokenizer": msgspec.to_builtins(version.tokenizer) or {}}))


def _counts(version: Version) -> dict[str, Any]:
    splits = {name: msgspec.to_builtins(split.tally) for name, split in version.splits.items()}
    counts = {
        "inputs": len(version.inputs),
        "records": msgspec.to_builtins(version.records),
        "splits": splits,
    }
    return dict(_flat(counts))


def has_content_hashes(opened: OpenedVersion) -> bool:
    return "content" in origin_columns(opened.folder, opened.version.row_files[0])


def compare_records(
    old: OpenedVersion, new: OpenedVersion, listed: int, *, quotes_old: bool = True
) -> RecordChanges:
    """Find the added, removed and moved records, and list the first `listed` of each kind.

    Copies are counted, so an extra copy of a record is one added record.
    """
    by_content = has_content_hashes(old) and has_content_hashes(new)
    splits = list({**new.version.splits, **old.version.splits})
    was, now = (_records_of(each, splits, by_content) for each in (old, new))
    in_place = [each.contents + each.splits * _SPLIT_FACTOR for each in (was, now)]
    stayed_was, stayed_now = _matches(*in_place)
    left, came = (
        np.delete(np.arange(len(was.rows)), stayed_was),
        np.delete(np.arange(len(now.rows)), stayed_now),
    )
    moved_was, moved_now = _matches(was.contents[left], now.contents[came])
    added, removed, moved = np.delete(came, moved_now), np.delete(left, moved_was), came[moved_now]
    old_splits = [splits[n] for n in was.splits[left[moved_was[:listed]]]]
    first = {
        "added": _listed(new, now, added[:listed], splits),
        "removed": _listed(old, was, removed[:listed], splits, quotes=quotes_old),
        "moved": _listed(new, now, moved[:listed], splits, old_splits),
    }
    counts = len(stayed_now), len(added), len(removed), len(moved)
    return RecordChanges("content" if by_content else "tokens", *counts, first)


def _matches(old: Ints, new: Ints) -> tuple[Ints, Ints]:
    """Pair up equal keys, using each only once. Returns their positions, in the order of `new`."""
    _, in_old, in_new = np.intersect1d(_made_distinct(old), _made_distinct(new), return_indices=True)
    order = np.argsort(in_new)
    return in_old[order], in_new[order]


def _made_distinct(keys: Ints) -> Ints:
    """Make repeated keys distinct, by mixing each copy's number into its key."""
    order = np.argsort(keys, kind="stable")
    copies = np.empty_like(keys)
    copies[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return keys + copies * _COPY_FACTOR


def _records_of(opened: OpenedVersion, splits: list[str], by_content: bool) -> _Records:
    parts = []
    for name, split in opened.version.splits.items():
        first_row = 0
        for file in split.files:
            origins = all_origins(opened.folder, file)
            rows = origins["row"].to_numpy()
            contents = origins["content"].to_numpy() if by_content else _token_hashes(opened, file)
            numbers = np.full(len(rows), splits.index(name))
            parts.append(_Records(contents, places_in(origins), numbers, rows + first_row))
            first_row += file.tally.rows
    samples = _Records(*map(np.concatenate, zip(*parts, strict=True)))
    if by_content:  # a transform may have made several records of one line
        firsts = np.unique(np.stack([samples.places, samples.contents]), axis=1, return_index=True)[1]
        return _Records(*(column[firsts] for column in samples))
    places, firsts = np.unique(samples.places, return_index=True)
    records = _Records(*(column[firsts] for column in samples))
    # A record's hash is the sum of its samples' hashes. Copies that a mix made count once.
    distinct = np.unique(np.stack([samples.places, samples.contents]), axis=1)
    return records._replace(contents=np.add.reduceat(distinct[1], np.searchsorted(distinct[0], places)))


def _token_hashes(opened: OpenedVersion, file: RowFile) -> Ints:
    hashes = [
        xxhash.xxh3_64_intdigest(rows.samples.ids[start:stop].tobytes())
        for rows in checked_rows(WrittenFile(opened.folder, file, opened.version.layout))
        for start, stop in pairwise(rows.samples.offsets.tolist())
    ]
    return np.array(hashes, np.uint64).view(np.int64)


def _listed(
    opened: OpenedVersion,
    records: _Records,
    which: Ints,
    splits: list[str],
    old_splits: list[str] | None = None,
    *,
    quotes: bool = True,
) -> list[ListedRecord]:
    vocabulary = read_vocabulary(*opened) if quotes and len(which) else None
    listed = []
    for n, (_, origin, split, row) in enumerate(
        zip(*(each[which].tolist() for each in records), strict=True)
    ):
        text = ""
        if vocabulary and n < _MOST_QUOTED:
            text = _quoted(_samples_at(opened, splits[split], row, origin), vocabulary)
        file, line = divmod(origin, 1 << LINE_BITS)
        old_split = old_splits[n] if old_splits else None
        listed.append(
            ListedRecord(opened.version.input_names[file], line, splits[split], row, old_split, text)
        )
    return listed


def _samples_at(opened: OpenedVersion, split: str, row: int, origin: int) -> list[Samples]:
    """Read the first sample in this row that came from `origin` (an input and a line), or a pair's two."""
    (file, in_file), layout = opened.version.splits[split].locate(row), opened.version.layout
    samples = rows_from(WrittenFile(opened.folder, file, layout), in_file, 1).samples
    if images := opened.version.images:
        samples = ImageList(opened.folder, images).labelled(samples)
    own = np.flatnonzero(samples["input"] << LINE_BITS | samples["line"] == origin)[: 1 + layout.pairs]
    return [samples.slice(n, n + 1) for n in own.tolist()]


def _quoted(samples: list[Samples], vocabulary: Vocabulary) -> str:
    """Quote the end of the prompt and the start of the first trained text, as many records start alike."""
    if "json" in samples[0].per_sample:
        body = next(filter(None, json.loads(samples[0]["json"][0]).values()))
        said = (each for each in strings_in(body) if each not in ROLES)
        return " ".join(" ".join(said).split())[: 2 * _QUOTED_CHARACTERS]
    replies: list[str] = []
    for sample in reversed(samples):
        start = int(np.argmax(sample.trained[1:])) + 1
        start = 0 if start == 1 else start  # a text's first token is not trained, but it is no prompt
        trained = np.append(sample.trained[start + 1 : start + _QUOTED_CHARACTERS], 0)
        prompt = _text(sample, slice(max(0, start - _QUOTED_CHARACTERS), start), vocabulary)
        reply = _text(sample, slice(start, start + 1 + int(np.argmin(trained))), vocabulary)
        replies.insert(0, f"⟦{reply[:_QUOTED_CHARACTERS]}⟧")
    return f"{prompt[-_QUOTED_CHARACTERS:]} {' over '.join(replies)}".lstrip()


def _text(sample: Samples, part: slice, vocabulary: Vocabulary) -> str:
    pieces = (
        " " if each.is_control and not each.is_image else each.text
        for each in vocabulary.pieces(sample, part)
    )
    return " ".join("".join(pieces).split())
