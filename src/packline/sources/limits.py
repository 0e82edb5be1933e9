"""The limits on one record, and the errors for a record that exceeds them or is not UTF-8."""

from packline.errors import Rejected, of_source
from packline.model.reasons import BAD_ENCODING, TOO_LARGE

MAX_RECORD_BYTES = 16 << 20


# Stands for bytes that are not text, and rejects a record only if that field is used as text. If the bytes
# are an image, their base64 follows.
NOT_TEXT = "\udc80"


def too_large(what: str, remedy: str) -> Rejected:
    return Rejected(TOO_LARGE, f"{what} is over {MAX_RECORD_BYTES >> 20} MiB.", remedy)


def too_deep(what: str, levels: int) -> Rejected:
    return Rejected("too_deep", f"{what} is nested more than {levels} levels deep.", "Flatten it.")


def not_utf8(what: str) -> Rejected:
    example = of_source("encoding", "cp1252")
    remedy = ("If the file has another encoding, set the source's `encoding`, as in ", example, ".")
    return Rejected(BAD_ENCODING, f"{what} is not UTF-8.", remedy)
