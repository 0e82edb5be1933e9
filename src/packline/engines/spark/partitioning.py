"""Send each row to the partition that it names. Spark has `repartitionById` for this only since 4.1.

`repartition(count, key)` puts a row in partition `hash(key) % count`, which leaves some partitions empty and
gives others several keys. But that hash can be undone, so each partition has a key whose hash is its number.
"""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_SEED = 42
_WORD = 1 << 32


def repartition_by_number(frame: "DataFrame", count: int, number: "Column") -> "DataFrame":
    """Shuffle the rows into `count` partitions. A row goes to partition `number % count`."""
    from pyspark.sql import functions

    # One string, which Spark parses once. A literal for each key would take a call to the JVM for each.
    keys = functions.from_json(
        functions.lit(json.dumps(list(map(_key_with_hash, range(count))))), "array<int>"
    )
    return frame.repartition(count, functions.get(keys, (number % count).cast("int")))


def _key_with_hash(hashed: int) -> int:
    """Undo the steps of MurmurHash3 for one 32-bit integer, from the last step to the first.

    Spark can't change this hash or its seed, since the files of bucketed tables depend on them.
    """
    word = hashed ^ hashed >> 16
    word = _divided(word, 0xC2B2AE35)
    word ^= word >> 13 ^ word >> 26
    word = _divided(word, 0x85EBCA6B)
    word ^= word >> 16 ^ 4  # the integer's length in bytes
    word = _rotated_right(_divided(word - 0xE6546B64, 5), 13) ^ _SEED
    word = _divided(_rotated_right(_divided(word, 0x1B873593), 15), 0xCC9E2D51)
    return word - _WORD if word >= _WORD // 2 else word


def _divided(word: int, factor: int) -> int:
    return word * pow(factor, -1, _WORD) % _WORD


def _rotated_right(word: int, bits: int) -> int:
    return (word >> bits | word << 32 - bits) % _WORD
