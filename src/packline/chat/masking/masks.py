"""Turn anchored texts into ids, with a trained flag for each token."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.chat.masking.anchors import Anchored, Controls
from packline.tokenizers import Tokenizer
from packline.tokenizers.base import Ids

_PAST_ANY_END = 1 << 60
_CONTROL_LENGTH = 1 << 32  # longer than any lead, so that no edge can pass a control token


class Plan(NamedTuple):
    """How to encode a text and mask it.

    Each start or end of a trained span is a control token (its anchor), and a distance in bytes after it.
    """

    speller: "Speller"
    control_ids: Sequence[int]
    anchors: Sequence[int]
    distances: Sequence[int]
    inverted: bool = False  # if true, everything outside the spans is trained
    calls: Sequence[bool] | None = None  # see `Anchored`
    # Whether `frame` adds the start tokens and the end token, since no template wrote them.
    needs_start: bool = False
    needs_end: bool = False


class Speller:
    """Makes plans for one tokenizer, given the way that tokenizer spells the control tokens."""

    def __init__(self, tokenizer: Tokenizer, controls: Controls, lengths: NDArray[np.int64]) -> None:
        self.tokenizer = tokenizer
        self.document = Plan(self, (), (), (), inverted=True, needs_start=True, needs_end=True)
        self.controls = controls
        self._lengths = lengths
        self._measured = lru_cache(256)(self._measure)
        self._head = max(map(len, tokenizer.added), default=0) + 2  # longer than any added token

    def plan(self, anchored: Anchored, leads: Sequence[str] = (), *, inverted: bool = False) -> Plan:
        """Make the plan for a text. `leads`, if given, replace the text's own leads."""
        anchors, distances = anchored.anchors, list(map(self._distance, leads or anchored.leads))
        if len(anchors) % 2:
            anchors, distances = [*anchors, 0], [*distances, _PAST_ANY_END]
        return Plan(self, anchored.control_ids, anchors, distances, inverted, anchored.calls)

    def _distance(self, lead: str) -> int:
        """The length of a lead after its control string, as the tokenizer sees it."""
        if len(lead) > self._head and (rest := self.tokenizer.text_length(lead[self._head :])) is not None:
            return self._measured(lead[: self._head]) + rest
        return self._measured(lead)

    def _measure(self, lead: str) -> int:
        """Measure a lead by encoding it, since normalizers, dummy prefixes and strip flags change lengths.

        An "x" is appended so that the lead's trailing whitespace is not treated as the end of a text.
        """
        control = self.controls.pattern.match(lead)
        rest = lead[control.end() :] if control else lead
        if not rest or (control and rest.isspace() and self.tokenizer.added[control[0]].rstrip):
            return 0
        ids = self.tokenizer.encode([lead + "x"])[0]
        if control:
            ids = ids[int(np.argmax(ids == self.controls.ids[control[0]])) + 1 :]
        return int(self._lengths[ids].sum()) - 1


class Tokens(NamedTuple):
    """The ids and loss masks of several samples, end to end."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    # By sample: the number of tokens up to the end of each trained reply, negated for a call. A sample is
    # listed only if its mask doesn't show the same.
    reply_ends: dict[int, list[int]]


class Masker:
    def __init__(self, tokenizer: Tokenizer, controls: Mapping[str, int]) -> None:
        self.lengths = tokenizer.token_lengths()
        self.lengths[list(controls.values())] = _CONTROL_LENGTH

    def controls_match(self, plan: Plan, ids: Ids) -> bool:
        return bool(ids[self.lengths[ids] == _CONTROL_LENGTH].tolist() == list(plan.control_ids))

    def mask(self, plans: Sequence[Plan], encodings: Sequence[Ids]) -> Tokens | None:
        """Join the ids and mark the spans. Returns None if the control tokens differ from the plans'."""
        if not plans:
            return Tokens(np.zeros(0, np.int32), np.zeros(0, np.bool_), np.zeros(0, np.int64), {})
        _, control_ids, anchors, distances, inverted, calls, *_ = zip(*plans, strict=True)
        ids, lengths = np.concatenate(encodings), _counts(encodings)
        ends = np.cumsum(lengths)
        sizes = np.zeros(len(ids) + 1, np.int64)  # a 0, and then each token's length
        assert ids.max(initial=0) < len(self.lengths)
        self.lengths.take(ids, out=sizes[1:], mode="clip")  # unlike the default mode, "clip" makes no copy

        control_at = np.flatnonzero(sizes[1:] == _CONTROL_LENGTH)
        controls_before = np.searchsorted(control_at, ends - lengths)
        found_counts = np.diff(controls_before, append=len(control_at))
        if (
            not np.array_equal(found_counts, _counts(control_ids))
            or (ids[control_at] != _joined(control_ids)).any()
        ):
            return None

        anchor, edge_counts = _joined(anchors), _counts(anchors)
        edges = np.empty(len(anchor), np.int64)
        if len(edges):
            # Count from the token after each edge's control token, or from its sample's first token.
            after_control = np.append(0, control_at + 1)[np.repeat(controls_before, edge_counts) + anchor]
            origin = np.where(anchor > 0, after_control, np.repeat(ends - lengths, edge_counts))
            byte_at = np.cumsum(sizes, out=sizes)
            target = byte_at[origin] + _joined(distances)
            # A token that straddles either edge is in the span.
            edges[0::2] = np.searchsorted(byte_at, target[0::2], side="right") - 1
            edges[1::2] = np.searchsorted(byte_at, target[1::2], side="left")
            edges = np.minimum(edges, np.repeat(ends, edge_counts))
        reply_ends = {}
        if listed := {n: each for n, each in enumerate(calls) if each is not None}:
            is_span, edge_ends = np.ones(len(edges), np.bool_), np.cumsum(edge_counts)
            for n, own in listed.items():
                at = slice(edge_ends[n] - 2 * len(own), edge_ends[n])
                is_span[at] = False
                reply_ends[n] = ((edges[at][1::2] - ends[n] + lengths[n]) * np.where(own, -1, 1)).tolist()
            edges = edges[is_span]
        runs = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(ids))
        trained = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        if any(inverted):
            trained ^= np.repeat(inverted, lengths)
        return Tokens(ids.astype(np.int32, copy=False), trained, lengths, reply_ends)


def _counts(lists: Sequence[Sized]) -> NDArray[np.int64]:
    return np.fromiter(map(len, lists), np.int64, len(lists))


def _joined(lists: Iterable[Iterable[int]]) -> NDArray[np.int64]:
    return np.fromiter(chain.from_iterable(lists), np.int64)


def frame(tokens: Tokens, plans: Sequence[Plan], start_ids: Sequence[int], end_id: int) -> Tokens:
    """Put the start tokens before each sample that needs them, and a trained end token after it."""
    ends, count = np.cumsum(tokens.lengths), len(start_ids)
    places = np.column_stack([*[ends - tokens.lengths] * count, ends])
    needed = np.column_stack(
        [*[[plan.needs_start for plan in plans]] * count, [plan.needs_end for plan in plans]]
    )
    columns = np.nonzero(needed)[1]
    return Tokens(
        np.insert(tokens.ids, places[needed], np.array([*start_ids, end_id])[columns]),
        np.insert(tokens.trained, places[needed], columns == count),
        tokens.lengths + needed.sum(axis=1),
        tokens.reply_ends,
    )
