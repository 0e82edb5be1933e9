"""The reasons for leaving a record out, cutting it or warning of it, where several modules need the name."""

DUPLICATE, CONTAMINATED, IN_HELD_OUT = "duplicate", "contaminated", "held_out"
NOT_DRAWN = "not_drawn"
TOO_LONG = "too_long"
NOTHING_TO_TRAIN = "nothing_to_train"
BAD_PAIR = "bad_pair"
TRUNCATED = "truncated"  # its record is kept
TYPED_CONTROL = "typed_control"
REASONING_DROPPED = "reasoning_dropped"
# A record left out for one of these reasons is filtered, not rejected.
WHERE, TRANSFORM = FILTERS = ("where", "transform")
NO_SPLIT_KEY = "no_split_key"
BAD_ANSWER = "bad_answer"  # stops the run
NO_SCHEMA = "not_a_chat"
