"""`Collator`, which turns stored rows into the arguments of a transformers model."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.errors import ArgumentError, RecipeError
from packline.loading.batches import reading
from packline.loading.collating.pixels import Pixels, PlacedImage
from packline.loading.collating.transformers_model import check_processor, media_ids, why_model_mixes_samples
from packline.model.values.arrays import offsets_of, ranges
from packline.output.history.names import find_version
from packline.output.version import read_version
from packline.tokenizers.models.architectures import IMAGE_MASKS_MOVE
from packline.trainers.base import NO_LOSS
from packline.trainers.image_columns import IMAGE_COLUMNS, NO_IMAGE

log = logging.getLogger("packline")

Row = Mapping[str, Any]

_FOR_KERNELS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")


class _Sample(NamedTuple):
    ids: NDArray[np.int64]
    labels: NDArray[np.int64]
    images: Sequence[PlacedImage] = ()


class Collator:
    """Turns rows of a `generic` or `trl` output into a transformers model's arguments, as torch tensors.

    Packed rows are joined into one row without padding, with the boundaries of its samples in every form that
    transformers reads. Each sample gets a padded row of its own instead if the output is not packed, if it
    holds preference pairs, or if `model` is given and would let packed samples see each other.

    A `processor` must have the output's tokens. An output with images needs one, and each batch then has
    the images' pixels.
    """

    def __init__(self, output: str | os.PathLike[str], processor: Any = None, *, model: Any = None) -> None:
        with reading():
            folder = find_version(output)
            version = read_version(folder)
        layout = version.layout
        if not layout.profile.for_transformers:
            remedy = (
                "Give the pairs to TRL's DPOTrainer, or set output.trainer to generic."
                if layout.pairs
                else "Set output.trainer to generic or trl, with a format other than megatron."
            )
            raise ArgumentError(f"{folder} does not hold rows for a transformers model. {remedy}")
        if processor is not None:
            check_processor(processor, layout.vocab_size)
        self._pixels = Pixels(folder.real(), version.images, processor) if version.images else None
        self._media_ids = media_ids(processor)
        self._pad_id, self._is_padded = layout.rows.pad_id, layout.profile.padded
        self._is_packed = layout.rows.packed
        self._joins = layout.rows.packed and not layout.pairs
        reason = IMAGE_MASKS_MOVE if self._pixels and self._pixels.may_change_masks else ""
        if self._joins and model is not None:
            reason = why_model_mixes_samples(model, bool(version.images))
        if self._joins and reason:
            log.warning(
                f"Each sample gets a padded row of its own, since {reason}. To need less memory, write the "
                "output with pack.strategy: none and pack.shuffle: true."
            )
            self._joins = False
        # Some releases of Qwen's models also hand the boundaries to their vision tower, which then fails. The
        # positions are enough for a model that has passed the check above.
        self._left_out = (
            _FOR_KERNELS if self._pixels and self._pixels.has_planes and model is not None else ()
        )

    def __call__(self, rows: Sequence[Row] | Row) -> dict[str, Any]:
        """`rows` is a list of rows, or a batch of columns such as `Reader` gives."""
        try:
            import torch
        except ImportError:
            raise RecipeError("Collator needs PyTorch. Install it with `pip install torch`.") from None
        if isinstance(rows, Mapping):
            rows = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=False)]
        samples = [sample for row in rows for sample in self._samples(row)]
        # The rows that fill a Reader's last batch hold no sample, and a model takes no empty batch.
        samples = samples or [_Sample(np.full(2, self._pad_id), np.full(2, NO_LOSS))]
        arguments = _joined(samples) if self._joins else _padded(samples, self._pad_id)
        if self._pixels:
            filled = arguments.get("attention_mask", np.ones_like(arguments["input_ids"])) > 0
            arguments |= self._pixels.arguments([(each.ids, each.images) for each in samples], filled)
        tensors = {
            name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
            if name not in self._left_out
        }
        return tensors | {"use_cache": False}  # a model with a cache doesn't look for boundaries

    def _samples(self, row: Row) -> Iterator[_Sample]:
        ids, labels = _column(row, "input_ids"), _column(row, "labels")
        if len(ids) != len(labels) or np.any((labels != ids) & (labels != NO_LOSS)):
            raise ArgumentError(
                "A row's labels don't line up with its input_ids. The model shifts them, so give the rows "
                "as they are stored, without shift_labels."
            )
        images = np.array(
            [_column(row, name) for name in IMAGE_COLUMNS] if self._pixels else np.zeros((3, 0), np.int64)
        )
        numbers, starts, ends = images[:, images[0] != NO_IMAGE]
        if ends.max(initial=0) > len(ids):
            raise ArgumentError("A row ends before its last image does. Don't truncate the stored rows.")
        if self._media_ids and np.isin(np.delete(ids, ranges(starts, ends - starts)), self._media_ids).any():
            raise ArgumentError(
                "A row has the processor's token for an image, a video or a sound, in a place where it has "
                "no image. Take that token out of the source's special_tokens."
            )
        lengths = self._lengths(row, len(ids))
        if lengths.sum() > len(ids):
            raise ArgumentError("A row is shorter than its seq_lengths say. Don't truncate the stored rows.")
        for start, stop in pairwise(offsets_of(lengths).tolist()):
            own = np.array([numbers, starts - start, ends - start]).T[(start <= starts) & (starts < stop)]
            yield _Sample(ids[start:stop], labels[start:stop], list(map(PlacedImage._make, own.tolist())))

    def _lengths(self, row: Row, size: int) -> NDArray[np.int64]:
        """Return the lengths of the row's samples. Any padding comes after the samples."""
        if self._is_padded or "segment_ids" in row:
            return np.bincount(_column(row, "segment_ids"))[1:]
        return _column(row, "seq_lengths") if self._is_packed else np.array([size])


def _column(row: Row, name: str) -> NDArray[np.int64]:
    if name not in row:
        raise ArgumentError(
            f"A row has no {name}. Give the collator every stored column: in a trainer's arguments, set "
            "remove_unused_columns=False."
        )
    values = np.asarray(row[name], np.int64)
    if values.ndim != 1:
        raise ArgumentError(f"{name} is not a list for each row. Give a list of rows, as in collator([row]).")
    return values


def _joined(samples: list[_Sample]) -> dict[str, Any]:
    """Join the samples into one row. Recurrent layers' kernels and some flash attention take only one row.

    position_ids   0 1 2 0 1     for eager, SDPA and flex attention, but only without an attention_mask
    cu_seq_lens_q  0 3 5         for flash attention and linear attention
    seq_idx        0 0 0 1 1     for convolutions and Mamba
    """
    lengths = np.array([len(sample.ids) for sample in samples])
    edges, longest = offsets_of(lengths), int(lengths.max())
    return {
        "input_ids": np.concatenate([sample.ids for sample in samples])[None],
        "labels": np.concatenate([sample.labels for sample in samples])[None],
        "position_ids": (np.arange(edges[-1]) - np.repeat(edges[:-1], lengths))[None],
        "cu_seq_lens_q": edges.astype(np.int32),
        "cu_seq_lens_k": edges.astype(np.int32),
        "max_length_q": longest,
        "max_length_k": longest,
        "seq_idx": np.repeat(np.arange(len(samples), dtype=np.int32), lengths)[None],
    }


def _padded(samples: list[_Sample], pad_id: int) -> dict[str, Any]:
    """Give each sample its own row, padded on the right, where no causal model attends to the padding."""
    lengths = np.array([len(sample.ids) for sample in samples])
    filled = np.arange(lengths.max()) < lengths[:, None]
    ids, labels = np.full(filled.shape, pad_id, np.int64), np.full(filled.shape, NO_LOSS, np.int64)
    ids[filled] = np.concatenate([sample.ids for sample in samples])
    labels[filled] = np.concatenate([sample.labels for sample in samples])
    return {"input_ids": ids, "labels": labels, "attention_mask": filled.astype(np.int64)}
