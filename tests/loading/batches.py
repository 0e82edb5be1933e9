"""Batches as plain lists, which can be compared."""

from tests.trainers.outputs import PAD, X

FILLER = {"input_ids": [PAD] * 256, "labels": [X] * 256, "position_ids": [0] * 256, "segment_ids": [0] * 256}


def rows_in(batch):
    return [
        dict(zip(batch, row, strict=True))
        for row in zip(*(each.tolist() for each in batch.values()), strict=True)
    ]


def listed(batches):
    return list(map(rows_in, batches))


def all_rows(batches):
    return [row for batch in batches for row in rows_in(batch)]


def side_by_side(ranks):
    """The global batches, from each rank's list of its own."""
    return [[row for part in parts for row in part] for parts in zip(*ranks, strict=True)]
