"""How far a reader has got, and the state that saves that."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from packline.errors import ArgumentError, whole_number
from packline.loading.feed import Feed

T = TypeVar("T")

_STATE_VERSION = 1  # it also stands for the order of the rows


class Progress:
    """To torch this is a sampler: of the steps that are left."""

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

    def __len__(self) -> int:
        if self._feed.steps is None:
            raise TypeError("A reader with epochs=None has no length. See its batches_per_epoch.")
        return self._feed.steps

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self._step) if self._feed.steps is None else iter(range(self._step, len(self)))

    def counted(self, batches_left: Callable[[], Iterator[T]]) -> Iterator[T]:
        """A batch counts when it is handed out, however long before that it was made."""
        if self._has_ended:
            self._step, self._has_ended = 0, False
        expected = None
        while self._step != self._feed.steps:
            if self._step != expected:  # a state was loaded, or another loop took a batch
                batches = batches_left()
            batch = next(batches)
            expected = self._step = self._step + 1
            yield batch
        self._has_ended = True

    def state(self) -> dict[str, Any]:
        return {"format_version": _STATE_VERSION, **self._settings, "step": self._step}

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not isinstance(state.get("format_version"), int):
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
        self._step, self._has_ended = step, False
