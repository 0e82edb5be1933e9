"""Arrow's verdicts on a column, as NumPy's booleans. A null counts as false."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


def flags_of(values: pa.Array) -> Flags:
    flags: Flags = values.fill_null(False).to_numpy(zero_copy_only=False)
    return flags


def matching(texts: pa.Array, regex: str) -> Flags:
    """Which texts have a match. RE2 runs the regex, in linear time."""
    return flags_of(pc.match_substring_regex(texts, regex))
