"""A rank is an integer that orders records. Of two copies, the record with the lower rank is kept.

bits 61 and 62   the record's claim: its priority, which depends on its split
bits 32 to 60    its shard
bits 0 to 31     its number in that shard
"""

from typing import TypeVar

from packline.model.values.arrays import Ints

N = TypeVar("N", int, Ints)
# The claims, from the highest priority to the lowest:
#   PINNED    held out by its source, its file's name or its `split` column
#   HELD_OUT  held out by a hash
#   TRAINED   a training record
#   UNUSED    in a source with no weight
PINNED, HELD_OUT, TRAINED, UNUSED = range(4)


def ranks_of(claims: Ints, shard: int, numbers: Ints) -> Ints:
    return claims << 61 | shard << 32 | numbers


def with_claim_unused(ranks: Ints) -> Ints:
    return ranks | UNUSED << 61


def claim_of(rank: N) -> N:
    return rank >> 61


def shard_of(rank: N) -> N:
    return rank >> 32 & 0x1FFFFFFF


def number_of(rank: N) -> N:
    return rank & 0xFFFFFFFF
