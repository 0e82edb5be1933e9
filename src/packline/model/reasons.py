"""The reasons why a record is left out, truncated or given a warning. docs/data.md lists them for users.

A reason that is used in only one module is written out in that module instead.
"""

from typing import NamedTuple

# A rejected record can't be used.
BROKEN_JSON = "broken_json"
BAD_ENCODING = "bad_encoding"
NO_SCHEMA = "not_a_chat"
TOO_LARGE = "too_large"
EMPTY_REPLY = "empty_reply"
BAD_CONTENT = "bad_content"
CUT_OFF = "cut_off"
BAD_TOOL_DATA = "bad_tool_data"
BAD_SWITCH = "bad_switch"
BAD_ROW = "bad_row"
UNKNOWN_ROLE = "unknown_role"
NO_SPLIT_KEY = "no_split_key"
NOT_A_NUMBER = "not_a_number"
TRANSFORM_FAILED = "transform_failed"
BAD_ANSWER = "bad_answer"  # this reason also stops the run
UNUSED_FIELD = "unused_field"  # this reason stops the run unless it is rare in its source
MEDIA = "media"  # audio, video, or an image that the model or the trainer can't take
BAD_IMAGE = "bad_image"
IMAGE_MARKS = "image_marks"
UNSUPPORTED = "unsupported"
NO_REPLY = "no_reply"
NO_PROMPT = "no_prompt"
BAD_PAIR = "bad_pair"
TEMPLATE_REFUSED = "template_refused"
TEMPLATE_DROPPED = "template_dropped"
TOO_LONG = "too_long"
NOTHING_TO_TRAIN = "nothing_to_train"

# A filtered record is valid, but the recipe or its own switch asks to leave it out.
WHERE, TRANSFORM, SWITCHED_OFF = SOURCE_FILTERS = ("where", "transform", "switched_off")
CONTAMINATED, DUPLICATE, IN_HELD_OUT = CURATE_FILTERS = ("contaminated", "duplicate", "held_out")
NOT_DRAWN = "not_drawn"
FILTER_REASONS = (*SOURCE_FILTERS, *CURATE_FILTERS, NOT_DRAWN)  # and the name of each of `curate.filters`

# These records are kept.
TRUNCATED = "truncated"
REASONING_DROPPED, TYPED_CONTROL = WARNING_REASONS = ("reasoning_dropped", "typed_control")
REDACTED = "redacted_"  # followed by the kind of value, such as email


def is_reject(reason: str) -> bool:
    return reason not in (*FILTER_REASONS, TRUNCATED, *WARNING_REASONS) and not reason.startswith(REDACTED)


class Note(NamedTuple):
    """What happened to a record that was left out, truncated or given a warning."""

    number: int  # the record's number in its shard. See `EXAMPLES`
    line: int  # counted from 0 at the start of the record's shard
    id: str | None  # the record's own id, as JSON text
    reason: str
    message: str
