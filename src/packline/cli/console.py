"""What the commands share: progress and warnings on stderr, Ctrl-C, and counts in words."""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from packline.engines.terminal import unescaped
from packline.errors import one_line

if TYPE_CHECKING:
    from packline.engines.base import Step

STOPPED = "stopped. A rerun keeps the finished work."

_SECONDS_BETWEEN_LINES = 5
_SECONDS_TO_CLEAN_UP = 3


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}" if count == 1 else f"{count:,} {thing}s"


def stop_on_signals() -> None:
    """Make SIGTERM act like Ctrl-C, so that it also stops the workers and the Spark job."""
    first = None

    def stop(*_: object) -> None:
        nonlocal first
        # Airflow sends two signals at once, and the second must not interrupt the cleanup.
        if first is None or time.monotonic() - first > _SECONDS_TO_CLEAN_UP:
            first = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


class _Console(logging.Handler):
    """Prints log messages. Progress is a bar on a terminal, and otherwise a line every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.erase = "\r\x1b[K" if sys.stderr.isatty() else ""
        self._last_progress = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        step = getattr(record, "progress", None)
        if step and self.erase:
            text = _bar(step)
        elif step:
            if record.created - self._last_progress < _SECONDS_BETWEEN_LINES:
                return
            self._last_progress = record.created
        end = "" if step and self.erase else "\n"
        print(self.erase + text, end=end, file=unescaped(sys.stderr), flush=True)  # the logger escaped `text`


def _bar(step: "Step") -> str:
    from tqdm import tqdm

    width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    is_ascii = "utf" not in (sys.stderr.encoding or "").lower()
    label = one_line(step.label).encode("ascii" if is_ascii else "utf-8", "backslashreplace").decode()
    # A line that wraps could not be erased.
    return str(
        tqdm.format_meter(step.done, step.total, step.seconds, width - 1, label, is_ascii, unit="task")
    )


@contextmanager
def show_log() -> Iterator[None]:
    log, console = logging.getLogger("packline"), _Console()
    log.setLevel(logging.INFO)
    log.addHandler(console)
    try:
        yield
    finally:
        log.removeHandler(console)
        unescaped(sys.stderr).write(console.erase)
