"""Turn layouts into ids, with a trained flag for each token."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.chat.layout import Layout
from packline.tokenizers import Tokenizer
from packline.tokenizers.base import Ids, any_of

_PAST_ANY_END = 1 << 60


class Speller:
    """A tokenizer, with the spelling of the control tokens that it goes by."""

    def __init__(self, tokenizer: Tokenizer, controls: Mapping[str, int], lengths: NDArray[np.int64]) -> None:
        self.tokenizer = tokenizer
        self._control = re.compile(any_of(controls))
        self._controls = controls
        self._lengths = lengths
        self.distance = lru_cache(256)(self._distance)

    def _distance(self, lead: str) -> int:
        """The length of a lead after its control string, as the tokenizer sees it.

        Normalizers, dummy prefixes and strip flags all change it, so it is measured by encoding. One more
        letter keeps trailing whitespace from being treated as the end of a text.
        """
        control = self._control.match(lead)
        rest = lead[control.end() :] if control else lead
        if not rest or (control and rest.isspace() and self.tokenizer.added[control[0]].rstrip):
            return 0
        ids = self.tokenizer.encode([lead + "x"])[0]
        if control:
            ids = ids[int(np.argmax(ids == self._controls[control[0]])) + 1 :]
        return int(self._lengths[ids].sum()) - 1


class Draft(NamedTuple):
    """A text that is ready to encode."""

    layout: Layout
    speller: Speller
    inverted: bool = False  # all but the spans is trained
    framed: bool = False  # no template wrote its start and end tokens


class Tokens(NamedTuple):
    """Samples, end to end."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    lengths: NDArray[np.int64]


class Masker:
    def __init__(self, tokenizer: Tokenizer, controls: Mapping[str, int]) -> None:
        self._is_control = np.zeros(tokenizer.vocab_size, np.bool_)
        self._is_control[list(controls.values())] = True
        # A control token is longer than any lead, so that no edge can pass one.
        self.lengths = np.where(self._is_control, 1 << 32, tokenizer.token_lengths())

    def controls_match(self, draft: Draft, ids: Ids) -> bool:
        return bool(ids[self._is_control[ids]].tolist() == list(draft.layout.control_ids))

    def mask(self, drafts: Sequence[Draft], encodings: Sequence[Ids]) -> Tokens | None:
        """Join the ids and mark the spans. None if the control tokens are not just those of the layouts."""
        ids = np.concatenate(encodings, dtype=np.int32) if encodings else np.zeros(0, np.int32)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        ends = np.cumsum(lengths)

        control_ids: list[int] = []
        control_counts, edge_counts = [], []
        anchors: list[int] = []
        distances: list[int] = []
        for (_, controls, own_anchors, leads, _), speller, _, _ in drafts:
            control_ids += controls
            control_counts.append(len(controls))
            anchors += own_anchors
            distances += map(speller.distance, leads)
            if open_ended := len(leads) % 2:
                anchors.append(0)
                distances.append(_PAST_ANY_END)
            edge_counts.append(len(leads) + open_ended)

        control_at = np.flatnonzero(self._is_control.take(ids))
        controls_before = np.searchsorted(control_at, ends - lengths)
        if ids[control_at].tolist() != control_ids or (
            np.diff(controls_before, append=len(control_at)).tolist() != control_counts
        ):
            return None

        edges = np.empty(len(anchors), np.int64)
        if anchors:
            # Count from the token after each edge's control token, or from its sample's first token.
            anchor = np.array(anchors)
            after_control = np.append(0, control_at + 1)[np.repeat(controls_before, edge_counts) + anchor]
            origin = np.where(anchor > 0, after_control, np.repeat(ends - lengths, edge_counts))
            byte_at = np.append(0, np.cumsum(self.lengths.take(ids)))
            target = byte_at[origin] + distances
            # A token that straddles either edge is in the span.
            edges[0::2] = np.searchsorted(byte_at, target[0::2], side="right") - 1
            edges[1::2] = np.searchsorted(byte_at, target[1::2], side="left")
            edges = np.minimum(edges, np.repeat(ends, edge_counts))
        runs = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(ids))
        trained = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        if any(inverted := [draft.inverted for draft in drafts]):
            trained ^= np.repeat(inverted, lengths)
        return Tokens(ids, trained, lengths)


def frame(tokens: Tokens, framed: Sequence[bool], start_ids: Sequence[int], end_id: int) -> Tokens:
    """Put the start tokens before these samples, and a trained end token after them."""
    ends = np.cumsum(tokens.lengths)
    chosen = np.array(framed)
    places = np.column_stack([*[ends - tokens.lengths] * len(start_ids), ends])[chosen].ravel()
    count = int(chosen.sum())
    return Tokens(
        np.insert(tokens.ids, places, np.tile([*start_ids, end_id], count)),
        np.insert(tokens.trained, places, np.tile([False] * len(start_ids) + [True], count)),
        tokens.lengths + chosen * (len(start_ids) + 1),
    )
