"""Keep the warnings that a run logs, for its report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_MOST = 10  # the most warnings that one stage keeps

_kept: ContextVar[list[str] | None] = ContextVar("warnings", default=None)  # runs may share a process


def _keep(record: logging.LogRecord) -> bool:
    """Keep a warning, as a log filter that drops nothing. A handler would stop Python printing warnings."""
    kept = _kept.get()
    if kept is not None and record.levelno >= logging.WARNING and len(kept) <= _MOST:
        kept.append(record.getMessage() if len(kept) < _MOST else "The run's log has more warnings.")
    return True


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the warnings logged within the block."""
    logging.getLogger("packline").addFilter(_keep)
    kept: list[str] = []
    outer = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(outer)
