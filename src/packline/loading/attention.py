"""Turn `segment_ids` into attention inputs, so that no sample in a row attends to another."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packline.errors import ArgumentError


def cu_seqlens(segment_ids: ArrayLike) -> NDArray[np.int32]:
    """Where each sample starts in the rows laid end to end, and then where the last ends.

    A row's padding counts as a sample, so that every token belongs to a sample:

        segment_ids  [[1, 1, 2, 0], [1, 1, 1, 1]]
        cu_seqlens   [0, 2, 3, 4, 8]
    """
    starts = _starts(segment_ids)
    return np.append(np.flatnonzero(starts), starts.size).astype(np.int32)


def block_causal_mask(segment_ids: ArrayLike) -> NDArray[np.bool_]:
    """An attention mask for each row: [query, key] is true if the query may attend to the key.

    A query attends to the keys in its own sample that are not after it. Padding counts as a sample here too,
    since a query that attends to nothing would give NaN.
    """
    samples = _starts(segment_ids).cumsum(axis=-1, dtype=np.int32)
    mask: NDArray[np.bool_] = samples[..., :, None] == samples[..., None, :]
    mask &= np.tri(samples.shape[-1], dtype=np.bool_)
    return mask


def _starts(segment_ids: ArrayLike) -> NDArray[Any]:
    segments = np.asarray(segment_ids)
    if not segments.ndim or segments.dtype.kind not in "iu":
        raise ArgumentError(
            f"segment_ids is {segment_ids!r:.40}. Give a row of integers, or a batch of rows."
        )
    starts = np.ones(segments.shape, np.bool_)
    starts[..., 1:] = segments[..., 1:] != segments[..., :-1]
    return starts
