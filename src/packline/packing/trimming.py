"""Drop whole turns from the end of a chat, so that it still ends with a reply's stop token."""

import numpy as np

from packline.model.samples import Samples

# Prefer to end at an answer rather than a call, unless that keeps less than this share of the tokens.
_LEAST_FOR_AN_ANSWER = 1 / 3


def trimmed_length(samples: Samples, index: int, most: int) -> int:
    """How many of a sample's tokens to keep, at most `most`. 0 if no trained reply ends that early."""
    ends = [end for end in _reply_ends(samples, index) if abs(end) <= most]
    last, last_answer = max(map(abs, ends), default=0), max(ends, default=0)
    return last_answer if last_answer >= _LEAST_FOR_AN_ANSWER * last else last


def _reply_ends(samples: Samples, index: int) -> list[int]:
    listed = samples.per_sample["reply_ends"][index].as_py() if "reply_ends" in samples.per_sample else None
    if listed is not None:
        return list(listed)
    trained = samples.trained[samples.offsets[index] : samples.offsets[index + 1]]
    return list((np.flatnonzero(trained > np.append(trained[1:], 0)) + 1).tolist())
