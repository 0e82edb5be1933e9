"""`Samples`: runs of tokens, held as named columns.

Slicing, taking, cutting, joining and storing work on any set of columns, so a new column needs only the code
that makes it and the trainer that writes it. The tokenize stage makes these columns:

    per token    ids          int32, or a smaller type in the store
                 trained      1 where the model should predict this token
                 is_padding   1 where `pack.multiple` has padded a sample. Pack adds it, if that key is set
    per sample   kind         the record's `Kind`
                 shares_row   1 if all the record's samples must be in one row, as a pair's two samples are
                 line, id     the record's line and id. Pack adds `input`, the file's number, and `source`
                 number       identifies the record in its shard, since a line may hold several. Pack drops it
                 content      a hash of the record's content, which identifies it in `packline diff`
                 label        the record's label. The column exists only if some record has a label
                 kept         the record's kept fields as JSON. It exists only if some record has such fields
                 images       see `SampleImages`. The column exists only if some sample has an image
                 reply_ends   the tokens up to the end of each trained reply, negated for a call. It is null
                              or missing if the mask shows the same. Pack drops it
                 is_partial   true if the chat goes on, but its rest was not rendered. Pack drops it

Pack mostly works on samples without tokens, which have the columns of `store/token_index.py` instead.

For a trainer that takes no tokens, pack gives each record one sample, with its length but without tokens. Its
column `json` has the record to write.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.model.values.arrays import (
    Ints,
    as_bits,
    from_bits,
    gather,
    offsets_of,
    ranges,
    run_numbers,
    sums,
)

_PER_TOKEN = "token."  # the name prefix of a stored per-token column, which has a list for each sample
_FLAGS = ("trained", "is_padding")  # these are stored as bits


@dataclass(frozen=True)
class Samples:
    """Tokenized records, concatenated, neither shifted nor padded. A record's samples are adjacent."""

    offsets: Ints  # sample n has the tokens from offsets[n] up to offsets[n + 1]
    records: Ints  # each sample's record, numbered from 0: 0, 0, 1, 2, 2…
    per_token: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    per_sample: Mapping[str, pa.Array] = field(default_factory=dict)

    @staticmethod
    def of(lengths: Ints, records: Ints | None = None) -> "Samples":
        """Samples with no columns yet. Without `records`, each sample is a record of its own."""
        return Samples(
            offsets_of(lengths), np.arange(len(lengths)) if records is None else run_numbers(records)
        )

    def with_tokens(self, **columns: NDArray[Any]) -> "Samples":
        return replace(self, per_token={**self.per_token, **columns})

    def with_columns(self, **columns: Any) -> "Samples":
        """Add or replace per-sample columns."""
        arrays = {name: pa.array(values) for name, values in columns.items()}
        return replace(self, per_sample={**self.per_sample, **arrays})

    def without(self, *columns: str) -> "Samples":
        return replace(
            self, per_sample={name: each for name, each in self.per_sample.items() if name not in columns}
        )

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, column: str) -> NDArray[Any]:
        """A per-sample column."""
        values: NDArray[Any] = self.per_sample[column].to_numpy(zero_copy_only=False)
        return values

    @property
    def ids(self) -> NDArray[Any]:
        return self.per_token["ids"]

    @property
    def trained(self) -> NDArray[np.uint8]:
        return self.per_token["trained"]

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def unpadded_lengths(self) -> Ints:
        if "token_end" in self.per_sample:
            stored: Ints = self["token_end"] - self["token_start"]
            return np.minimum(self.lengths, stored)
        padding = self.per_token.get("is_padding")
        return (
            self.lengths if padding is None else self.lengths - sums(padding.astype(np.int64), self.offsets)
        )

    @property
    def record_count(self) -> int:
        return int(self.records[-1]) + 1 if len(self) else 0

    @property
    def record_offsets(self) -> Ints:
        """The index of each record's first sample, followed by the number of samples."""
        return self.records.searchsorted(np.arange(self.record_count + 1))

    @cached_property
    def item_offsets(self) -> Ints:
        """The index of each item's first sample, followed by the number of samples.

        An item is what packing places whole: a sample, or all the samples of a record that share a row.
        """
        starts_item = (np.diff(self.records, prepend=-1) != 0) | (self["shares_row"] == 0)
        return np.append(np.flatnonzero(starts_item), len(self))

    def slice(self, start: int, stop: int) -> "Samples":
        offsets = self.offsets[start : stop + 1]
        return Samples(
            offsets - offsets[0],
            run_numbers(self.records[start:stop]),
            {name: values[offsets[0] : offsets[-1]] for name, values in self.per_token.items()},
            {name: values[start:stop] for name, values in self.per_sample.items()},
        )

    def take(self, indices: Ints, lengths: Ints | None = None) -> "Samples":
        """Select the samples at `indices`, in that order, truncated to `lengths` if that is given."""
        lengths = self.lengths[indices] if lengths is None else lengths
        starts = self.offsets[indices]
        per_token = {name: gather(values, starts, lengths) for name, values in self.per_token.items()}
        return self._made_from(indices, lengths, per_token)

    def take_items(self, items: Ints) -> "Samples":
        return self.take(ranges(self.item_offsets[items], np.diff(self.item_offsets)[items]))

    def cut(self, cuts: Ints, overlap: int) -> "Samples":
        """Split the samples at the token positions in `cuts`. Each piece becomes a sample.

        A sample's last `overlap` tokens serve only as labels. The positions don't count those tokens, and the
        next piece starts with them.
        """
        if not len(cuts):
            return self
        starts = offsets_of(self.lengths - overlap)
        edges = np.union1d(starts, cuts)
        per_token = self.per_token
        if overlap:
            at = cuts + overlap * (np.searchsorted(starts, cuts) - 1)
            repeated = (at[:, None] + np.arange(overlap)).ravel()
            per_token = {
                name: np.insert(values, np.repeat(at, overlap), values[repeated])
                for name, values in per_token.items()
            }
        parents = np.searchsorted(starts, edges[:-1], side="right") - 1
        pieces = self._made_from(parents, np.diff(edges) + overlap, per_token)
        if "token_start" in self.per_sample:
            return pieces.with_columns(token_start=pieces["token_start"] + edges[:-1] - starts[parents])
        return pieces

    def _made_from(self, parents: Ints, lengths: Ints, per_token: Mapping[str, NDArray[Any]]) -> "Samples":
        per_sample = {name: values.take(parents) for name, values in self.per_sample.items()}
        return Samples(offsets_of(lengths), run_numbers(self.records[parents]), per_token, per_sample)

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        """Concatenate one or more parts. Where a part lacks a per-sample column, its values are null."""
        types = {name: values.type for part in parts for name, values in part.per_sample.items()}
        firsts = offsets_of(np.array([part.record_count for part in parts]))
        return Samples(
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.records + first for part, first in zip(parts, firsts, strict=False)]),
            {name: np.concatenate([part.per_token[name] for part in parts]) for name in parts[0].per_token},
            {
                name: pa.concat_arrays(
                    [
                        part.per_sample[name] if name in part.per_sample else pa.nulls(len(part), kind)
                        for part in parts
                    ]
                )
                for name, kind in types.items()
            },
        )

    def to_batch(self) -> pa.RecordBatch:
        tokens = {
            _PER_TOKEN + name: pa.LargeListArray.from_arrays(
                self.offsets, as_bits(values) if name in _FLAGS else values
            )
            for name, values in self.per_token.items()
        }
        return pa.record_batch({"length": self.lengths, "record": self.records, **self.per_sample, **tokens})

    @staticmethod
    def from_batch(batch: pa.RecordBatch, *, tokens: bool = True) -> "Samples":
        """The inverse of `to_batch`. Only the flags are copied."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        offsets, records = offsets_of(columns.pop("length").to_numpy()), columns.pop("record").to_numpy()
        stored = {
            name.removeprefix(_PER_TOKEN): columns.pop(name).values
            for name in batch.schema.names
            if name.startswith(_PER_TOKEN)
        }
        per_token = {
            name: from_bits(values) if name in _FLAGS else values.to_numpy()
            for name, values in stored.items()
            if tokens
        }
        return Samples(offsets, records, per_token, columns)
