"""Plan where each trained span lies, and turn the plans and a batch's ids into a loss mask."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.chat.masking.anchors import Anchored, Controls
from packline.model.values.arrays import Ints, offsets_of, ranges
from packline.tokenizers import Tokenizer
from packline.tokenizers.base import Encodings, Ids

_PAST_ANY_END = 1 << 60
_CONTROL_LENGTH = 1 << 32  # longer than any lead, so that no edge can pass a control token


class Plan(NamedTuple):
    """How to encode a text and mask it.

    Each start or end of a trained span is a control token (its anchor), and a distance in bytes after it.
    """

    planner: "Planner"
    control_ids: Sequence[int]
    anchors: Sequence[int]
    distances: Sequence[int]
    inverted: bool = False  # if true, everything outside the spans is trained
    calls: Sequence[bool] | None = None  # see `Anchored`
    # Whether `frame` adds the start tokens and the end token, since no template wrote them.
    needs_start: bool = False
    needs_end: bool = False


class Plans(NamedTuple):
    """A plan for each of several texts. The fast path gives many texts the same plan."""

    distinct: Sequence[Plan]
    numbers: Ints  # each text's plan

    def flags(self, field: Callable[[Plan], bool]) -> NDArray[np.bool_]:
        return np.array(list(map(field, self.distinct)), np.bool_)[self.numbers]

    def lists(self, field: Callable[[Plan], Sequence[int]]) -> tuple[Ints, Ints]:
        """The texts' lists end to end, and the length of each."""
        lists = list(map(field, self.distinct))
        counts = np.fromiter(map(len, lists), np.int64, len(lists))
        values = np.fromiter(chain.from_iterable(lists), np.int64)
        return values[ranges(offsets_of(counts)[self.numbers], counts[self.numbers])], counts[self.numbers]


class Planner:
    """Makes plans for one tokenizer, given the way that tokenizer spells the control tokens."""

    def __init__(self, tokenizer: Tokenizer, controls: Controls, lengths: NDArray[np.int64]) -> None:
        self.tokenizer = tokenizer
        self.document = Plan(self, (), (), (), inverted=True, needs_start=True, needs_end=True)
        self.controls = controls
        self.lengths = lengths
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
        return int(self.lengths[ids].sum()) - 1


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
        self._has_empty_tokens = not self.lengths.all()
        # The longest run of ids that holds no control token. One comparison clears nearly every token.
        edges = np.array([-1, *sorted(controls.values()), len(self.lengths)])
        widest = int(np.diff(edges).argmax())
        self._ordinary = range(edges[widest] + 1, edges[widest + 1])

    def controls_match(self, plan: Plan, ids: Ids) -> bool:
        return bool(ids[self.lengths[ids] == _CONTROL_LENGTH].tolist() == list(plan.control_ids))

    def mask(self, plans: Plans, encodings: Encodings) -> Tokens | None:
        """Mark the spans. Returns None if the control tokens differ from the plans'."""
        ids, starts, ends = encodings.ids, encodings.offsets[:-1], encodings.offsets[1:]
        maybe = np.flatnonzero((ids - self._ordinary.start).view(np.uint32) >= len(self._ordinary))
        control_at = maybe[self.lengths[ids[maybe]] == _CONTROL_LENGTH]
        controls_before = control_at.searchsorted(encodings.offsets)
        control_ids, control_counts = plans.lists(lambda plan: plan.control_ids)
        if (
            not np.array_equal(np.diff(controls_before), control_counts)
            or (ids[control_at] != control_ids).any()
        ):
            return None

        (anchors, edge_counts), (distances, _) = (
            plans.lists(lambda plan: plan.anchors),
            plans.lists(lambda plan: plan.distances),
        )
        # Count from the token after each edge's control token, or from its sample's first token.
        controls = np.repeat(controls_before[:-1], edge_counts) + anchors
        origins = np.where(
            anchors > 0, np.append(0, control_at + 1)[controls], np.repeat(starts, edge_counts)
        )
        limits = np.minimum(np.append(control_at + 1, len(ids))[controls], np.repeat(ends, edge_counts))
        is_open = distances == _PAST_ANY_END
        edges = self._edges(ids, origins, np.where(is_open, 0, distances), limits)
        edges[is_open] = np.repeat(ends, edge_counts)[is_open]
        reply_ends = {}
        if listed := {n: plan.calls for n, plan in enumerate(plans.distinct) if plan.calls is not None}:
            is_span, edge_ends = np.ones(len(edges), np.bool_), np.cumsum(edge_counts)
            for n in np.flatnonzero(np.isin(plans.numbers, list(listed))).tolist():
                own = listed[plans.numbers[n]]
                at = slice(edge_ends[n] - 2 * len(own), edge_ends[n])
                is_span[at] = False
                reply_ends[n] = ((edges[at][1::2] - starts[n]) * np.where(own, -1, 1)).tolist()
            edges = edges[is_span]
        runs = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(ids))
        trained = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        if (inverted := plans.flags(lambda plan: plan.inverted)).any():
            trained ^= np.repeat(inverted, ends - starts)
        return Tokens(ids, trained, ends - starts, reply_ends)

    def _edges(self, ids: Ids, origins: Ints, distances: Ints, limits: Ints) -> Ints:
        """For each edge, the token that lies so many bytes after its origin, and not after its limit.

        Most edges are close to their origin. So only a window of tokens after each origin is measured.
        """
        firsts, windows = np.unique(origins, return_inverse=True)
        counts = np.zeros(len(firsts), np.int64)
        enough = limits if self._has_empty_tokens else distances + 1  # tokens of at least one byte
        np.maximum.at(counts, windows, np.minimum(limits - origins, enough))
        places = offsets_of(counts)[windows]
        byte_at = offsets_of(self.lengths[ids[ranges(firsts, counts)]])
        targets = byte_at[places] + distances
        # A token that straddles either edge is in the span.
        found = np.empty(len(origins), np.int64)
        found[0::2] = byte_at.searchsorted(targets[0::2], side="right") - 1
        found[1::2] = byte_at.searchsorted(targets[1::2], side="left")
        edges: Ints = origins + np.maximum(found - places, 0)
        return np.minimum(edges, limits)


def frame(tokens: Tokens, plans: Plans, start_ids: Sequence[int], end_id: int) -> Tokens:
    """Put the start tokens before each sample that needs them, and a trained end token after it."""
    ends, count = np.cumsum(tokens.lengths), len(start_ids)
    places = np.column_stack([*[ends - tokens.lengths] * count, ends])
    needed = np.column_stack(
        [*[plans.flags(lambda plan: plan.needs_start)] * count, plans.flags(lambda plan: plan.needs_end)]
    )
    columns = np.nonzero(needed)[1]
    return Tokens(
        np.insert(tokens.ids, places[needed], np.array([*start_ids, end_id])[columns]),
        np.insert(tokens.trained, places[needed], columns == count),
        tokens.lengths + needed.sum(axis=1),
        tokens.reply_ends,
    )
