"""What every engine provides."""

import logging
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")
R = TypeVar("R")

log = logging.getLogger("packline")

Parcel = tuple[int, bytes]  # one message of a shuffle: the receiver's index, and the content


class Engine(Protocol):
    """Runs tasks in parallel.

    Functions and tasks must be picklable. A task may run more than once, so it must give the same result each
    time.
    """

    @property
    def is_one_machine(self) -> bool:
        """Whether every task is known to run on this machine."""

    def map(self, label: str, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        """Call `function` on each task, and return the results in the order of the tasks."""

    def exchange(
        self,
        label: str,
        send: Callable[[T], Iterable[Parcel]],
        senders: Sequence[T],
        receive: Callable[[U, list[bytes]], R],
        receivers: Sequence[U],
    ) -> list[R]:
        """Shuffle data from senders to receivers, and return each receiver's result, in order.

        `send` yields the parcels of one sender. `receive` gets the contents of one receiver's parcels,
        ordered by sender and then in the order in which they were sent.
        """

    def close(self) -> None:
        """Stop everything that the engine started, even if it is still working."""


class Step(NamedTuple):
    """The values in a progress message, for a console that draws the progress itself."""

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
