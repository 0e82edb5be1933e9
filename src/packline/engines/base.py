"""What every engine provides."""

import logging
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")
R = TypeVar("R")

log = logging.getLogger("packline")

Parcel = tuple[int, bytes]  # the position of its receiver, and its content


class Engine(Protocol):
    """Functions and tasks must pickle. A task may run more than once, so it must give the same result."""

    def map(self, label: str, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        """Each task's result, in order."""

    def exchange(
        self,
        label: str,
        send: Callable[[T], Iterable[Parcel]],
        senders: Sequence[T],
        receive: Callable[[U, list[bytes]], R],
        receivers: Sequence[U],
    ) -> list[R]:
        """Each receiver's result, in order. It gets its parcels by sender, and then in the order sent."""

    def close(self) -> None:
        """Stop whatever was started, busy or not."""


class Step(NamedTuple):
    """What a line of progress says, for a console that draws it."""

    label: str
    done: int
    total: int | None
    seconds: float


class Progress:
    """Logs how far a step has come, at most once a second."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total = label, total
        self._started = self._shown = monotonic()

    def update(self, done: int) -> None:
        now = monotonic()
        if now - self._shown >= 1:
            self._shown = now
            done = min(done, self._total or done)
            count = f"{done:,} of {self._total:,}" if self._total else f"{done:,}"
            line = f"{self._label}: {count} tasks, {now - self._started:.0f} s"
            log.info(line, extra={"progress": Step(self._label, done, self._total, now - self._started)})
