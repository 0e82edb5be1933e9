"""Search one version for records, by their text or their kept fields. Neither store nor recipe is needed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from packline.errors import ArgumentError
from packline.model.conventions.keys import ABSENT, key_in, outer_keys, value_at
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.output.origins import ORIGINS, places_in
from packline.output.read_back import WrittenFile, all_origins, checked_rows, origin_columns
from packline.output.search.phrases import Ends, Phrase, bits_of
from packline.output.version import RowFile, Version
from packline.output.vocabulary_file import read_vocabulary
from packline.packing.padding import unpadded
from packline.sources.where import Values
from packline.storage import Place


class Match(Struct, frozen=True):
    """A record in a row. A record that is cut, split or repeated is in several rows."""

    file: str  # the source file
    line: int
    id: Any
    split: str
    row: int  # the row's number within its split
    row_file: str
    text: str  # the words that were looked for, with some text around them


_Key = tuple[int, int, str, int]  # a match's input, line, split and row


class _File(NamedTuple):
    split: str
    first_row: int
    written: RowFile


def find_matches(
    folder: Place, version: Version, words: str | None, where: Sequence[tuple[str, str]]
) -> list[Match]:
    """The matches, in the order of the source files and their lines."""
    found = _Search(folder, version, words, where).matches()
    # A search follows words across one cut. Words that could fill a row are also looked for bit by bit.
    if words and _cuts_texts(version) and len(bits := bits_of(words, version.layout.rows.length - 2)) > 1:
        records: set[tuple[int, int]] | None = None
        parts: dict[_Key, Match] = {}
        for bit in bits:
            own = _Search(folder, version, bit, where).matches()
            records = {key[:2] for key in own if records is None or key[:2] in records}
            parts = own | parts
            if not records:
                break
        found = {key: match for key, match in parts.items() if records and key[:2] in records} | found
    return [found[key] for key in sorted(found)]


def _cuts_texts(version: Version) -> bool:
    pack = version.settings["pack"]
    return bool(pack["overflow"] == "split" or pack["strategy"] == "concat")


class _Search:
    def __init__(
        self, folder: Place, version: Version, words: str | None, where: Sequence[tuple[str, str]]
    ) -> None:
        self._folder, self._version, self._where = folder, version, where
        self._phrase = Phrase(words) if words else None
        self._unseen = {field for field, _ in where}
        # The ends of each piece of a text that was cut between rows, with the piece's file and sample.
        self._pieces: dict[int, list[tuple[Ends, int, int]]] = defaultdict(list)

    def matches(self) -> dict[_Key, Match]:
        files = list(self._files())
        found = [self._search(number, file.written) for number, file in enumerate(files)]
        if self._unseen:
            raise self._not_kept(min(self._unseen), files[0].written)
        for pieces in self._pieces.values():
            for piece, quote in (
                self._phrase.across_cuts([ends for ends, *_ in pieces]) if self._phrase else []
            ):
                _, number, sample = pieces[piece]
                found[number].setdefault(sample, quote)
        matches: dict[_Key, Match] = {}
        for file, quotes in zip(files, found, strict=True):
            origins = all_origins(self._folder, file.written).take(list(quotes)).to_pylist() if quotes else []
            for origin, quote in zip(origins, quotes.values(), strict=True):
                name, row = self._version.input_names[origin["input"]], file.first_row + origin["row"]
                match = Match(
                    name, origin["line"], origin.get("id"), file.split, row, file.written.file.name, quote
                )
                matches.setdefault((origin["input"], origin["line"], file.split, row), match)
        return matches

    def _files(self) -> Iterator[_File]:
        for name, split in self._version.splits.items():
            first_row = 0
            for file in split.files:
                yield _File(name, first_row, file)
                first_row += file.tally.rows

    def _search(self, number: int, file: RowFile) -> dict[int, str]:
        """A quote for each matching sample, by the sample's position in the file."""
        origins = all_origins(self._folder, file)
        is_wanted = np.ones(len(origins), np.bool_)
        for field, value in self._where:
            is_wanted &= self._has(origins, field, value)
        if self._phrase is None or not is_wanted.any():
            return dict.fromkeys(np.flatnonzero(is_wanted).tolist(), "")
        found: dict[int, str] = {}
        first, places, reach = 0, places_in(origins), self._phrase.reach
        is_piece = is_wanted & np.isin(places, self._cut_records)
        for rows in checked_rows(WrittenFile(self._folder, file, self._version.layout)):
            texts, overlaps = self._texts(rows.samples)
            found |= {
                first + n: quote for n, quote in self._phrase.quotes_in(texts).items() if is_wanted[first + n]
            }
            for n in np.flatnonzero(is_piece[first : first + len(texts)]).tolist():
                data = texts[n].as_buffer().to_pybytes()
                ends = Ends(data[:reach], data[: len(data) - overlaps[n]][-reach:])
                self._pieces[int(places[first + n])].append((ends, number, first + n))
            first += len(texts)
        return found

    def _has(self, origins: pa.Table, field: str, value: str) -> list[bool] | bool:
        kept = {name: None for name in origins.column_names if name not in ORIGINS.names}
        if not (names := list(filter(None, (key_in(kept, outer) for outer in outer_keys(field))))):
            return False
        values = [value_at({names[0]: each}, field) for each in origins[names[0]].to_pylist()]
        if any(each is not ABSENT for each in values):
            self._unseen.discard(field)
        return list(map(bool, map(Values([value]).found_in, values)))

    def _not_kept(self, field: str, file: RowFile) -> ArgumentError:
        kept = [name for name in origin_columns(self._folder, file) if name not in ORIGINS.names]
        return ArgumentError(
            f"--where: {self._folder} has no field {field!r:.80}. Its samples keep: "
            f"{', '.join(kept) or 'no field'}. Add the field to output.keep and run again, or use --text."
        )

    @cached_property
    def _cut_records(self) -> Ints:
        """The places of the records that may have been cut between rows."""
        if not _cuts_texts(self._version):
            return np.zeros(0, np.int64)
        places = [places_in(all_origins(self._folder, file)) for file in self._version.row_files]
        distinct, counts = np.unique(np.concatenate(places), return_counts=True)
        return distinct[counts > 1]

    @cached_property
    def _tokens(self) -> pa.Array:
        return pa.array(read_vocabulary(self._folder, self._version).tokens, pa.large_binary())

    def _texts(self, samples: Samples) -> tuple[pa.Array, Ints]:
        """Each sample's text, and how many of its last bytes the next piece would start with."""
        if "json" in samples.per_sample:
            return samples.per_sample["json"], np.zeros(len(samples), np.int64)
        samples = unpadded(samples)
        _, starts, data = self._tokens.take(samples.ids).buffers()
        starts = np.frombuffer(starts, np.int64)
        edges = starts[samples.offsets]
        texts = pa.Array.from_buffers(pa.large_string(), len(samples), [None, pa.py_buffer(edges), data])
        return texts, edges[1:] - starts[samples.offsets[1:] - self._version.layout.profile.label_only_tokens]
