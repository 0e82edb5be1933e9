"""Track how far a reader has got, and save and restore that position."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, TypeVar

from packline.errors import ArgumentError, whole_number
from packline.loading.feed import Feed

log = logging.getLogger("packline")

T = TypeVar("T")

_STATE_VERSION = 1  # must also change if the order of the rows changes


class ReaderProgress:
    """A reader's current step. It also serves as a torch sampler, which yields the remaining steps."""

    def __init__(self, feed: Feed, fingerprint: str, split: str) -> None:
        self._feed = feed
        self._settings = {
            "fingerprint": fingerprint,
            "split": split,
            "batch_size": feed.batch_size,
            "seed": feed.seed,
            "drop_last": feed.drop_last,
        }
        self._step, self._has_ended = 0, False
        self._last_loop: object = None  # identifies the loop that took the last batch; `load` resets it

    def __len__(self) -> int:
        if self._feed.steps is None:
            raise TypeError("A reader with epochs=None has no length. See its batches_per_epoch.")
        return self._feed.steps

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self._step) if self._feed.steps is None else iter(range(self._step, len(self)))

    def counted(self, batches_left: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Yield the remaining batches, and advance the step for each.

        A batch counts when it is handed to the caller, however much earlier it was prefetched.
        """
        if self._has_ended:
            self._step = 0
        elif self._step == self._feed.steps:
            log.warning(
                f"The loaded state is at the end of epoch {self._feed.epochs}, so no batch is left. "
                "To go on from it, give the reader more epochs."
            )
        loop = object()
        while self._step != self._feed.steps:
            # If this loop is new, or another loop or `load` has moved the step, read afresh from the current
            # step. Anything that this loop has prefetched is for the wrong step.
            if self._last_loop is not loop:
                self._last_loop, self._has_ended, batches = loop, False, batches_left()
            batch = next(batches)
            self._step += 1
            # Set before yielding, since a caller that counts its batches won't resume this generator.
            self._has_ended = self._step == self._feed.steps
            yield batch
        self._has_ended = True

    def state(self) -> dict[str, Any]:
        return {"format_version": _STATE_VERSION, **self._settings, "step": self._step}

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not isinstance(state.get("format_version"), Integral):
            raise ArgumentError(f"{state!r:.60} is not a reader's state. Give what state_dict returned.")
        if state["format_version"] > _STATE_VERSION:
            raise ArgumentError("This state was saved by a newer packline. Upgrade to load it.")
        if missing := self.state().keys() - state.keys():
            raise ArgumentError(f"The state has no {min(missing)}. Give all that state_dict returned.")
        feed = self._feed
        if state["fingerprint"] != self._settings["fingerprint"]:
            raise ArgumentError(
                f"The state is of version {state['fingerprint']!s:.40}, but this reader opened "
                f"{feed.folder}. To go on with the same rows, open the folder of the state's version."
            )
        for name, value in self._settings.items():
            if state[name] != value:
                raise ArgumentError(
                    f"The state was saved with {name}={state[name]!r:.40}, but this reader has {value!r}. "
                    f"Give it the same {name}."
                )
        step = whole_number("The state's step", state["step"], 0)
        if feed.steps is not None and step > feed.steps:
            raise ArgumentError(
                f"The state is at batch {step:,}, but with epochs={feed.epochs} there are {feed.steps:,}. "
                "Raise epochs."
            )
        self._step, self._has_ended, self._last_loop = step, False, None
