"""Encode chats: their ids, and for each token whether it is trained."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.chat.jinja import CHATML
from packline.chat.layout import Layout, Renderer
from packline.chat.shapes import Shape, Shapes
from packline.chat.spans import JinjaTemplate
from packline.chat.template import Chat, Template, rare_word
from packline.chat.yizhao import YizhaoTemplate
from packline.errors import PacklineError, Rejected
from packline.tokenizers import Tokenizer, TokenizerFiles, build_tokenizer
from packline.tokenizers.base import Ids, any_of

TrainOn = Literal["assistant", "last", "all"]

BUILT_IN_TEMPLATES = ["chatml", "yizhao"]

_CHECK_EVERY = 512
_HIDDEN, _ALIAS = rare_word("hidden"), rare_word("alias")
# A model writes these in its replies, so there they stay control tokens.
_REPLY_TAG = re.compile("think|tool_call", re.IGNORECASE)


class FillingDiffers(PacklineError):
    """A spot check found a rule in the template that the fast path's probes had missed."""


class Encoded(NamedTuple):
    """The chats that could be encoded, end to end, and why the others could not."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    rejected: dict[int, Rejected]  # by position among the chats given


class _Draft(NamedTuple):
    """A chat that is ready to encode."""

    layout: Layout
    speller: "_Speller"


class ChatEncoder:
    def __init__(self, files: TokenizerFiles, template: str) -> None:
        """`template` is the name of a built-in template, or Jinja source."""
        self.tokenizer = tokenizer = build_tokenizer(files)
        self.template: Template = (
            YizhaoTemplate(tokenizer)
            if template == "yizhao"
            else JinjaTemplate(CHATML if template == "chatml" else template, tokenizer, files)
        )
        self._renderer = Renderer(self.template)
        self._plain_tag = re.compile(any_of(self.template.plain_tags))
        controls = self.template.controls
        # What a message must not be able to spell: the controls, and the unknown token too.
        self._reserved = {text for text, token in tokenizer.added.items() if token.special and text.strip()}
        self._reserved |= controls.keys()
        self._typed = re.compile(any_of(self._reserved))
        self._is_control = np.zeros(tokenizer.vocab_size, np.bool_)
        self._is_control[list(controls.values())] = True
        # A control token is longer than any lead, so that no edge can pass one.
        self._lengths = np.where(self._is_control, 1 << 32, tokenizer.token_lengths())
        self._speller = _Speller(tokenizer, controls, self._lengths)

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self._renderer, self._reserved)

    @cached_property
    def _alias_speller(self) -> "_Speller":
        """Knows the control tokens by other names, and so encodes their usual spelling as text."""
        aliases = {text: self._alias(text) for text in self._reserved}
        controls = {aliases[text]: token_id for text, token_id in self.template.controls.items()}
        return _Speller(self.tokenizer.renamed(aliases), controls, self._lengths)

    def _alias(self, text: str) -> str:
        return f"{_ALIAS}{self.tokenizer.added[text].id}z"

    def encode(self, chats: Sequence[Chat], train_on: TrainOn = "assistant", *, fill: bool = True) -> Encoded:
        """Encode a batch. With `fill`, most chats take the fast path, and `FillingDiffers` may be raised."""
        drafts: dict[int, _Draft] = {}
        rejected: dict[int, Rejected] = {}
        checked: set[Shape] = set()
        for index, chat in enumerate(chats):
            filled = self._shapes.fill(chat) if fill else None
            if filled is None:
                try:
                    drafts[index] = self._render(chat)
                except Rejected as error:
                    rejected[index] = error
                continue
            shape, layout = filled
            if shape not in checked or index % _CHECK_EVERY == 0:
                checked.add(shape)
                if not self._shapes.agrees(chat, layout):
                    raise FillingDiffers
            drafts[index] = _Draft(layout, self._speller)

        encodings: dict[int, Ids] = {}
        for speller in {draft.speller for draft in drafts.values()}:
            texts = {index: draft.layout.text for index, draft in drafts.items() if draft.speller is speller}
            encodings.update(zip(texts, speller.tokenizer.encode(list(texts.values())), strict=True))

        encoded = self._assemble(drafts, encodings, rejected, train_on)
        if encoded is None:
            for index, ids in encodings.items():
                if ids[self._is_control[ids]].tolist() != drafts[index].layout.control_ids:
                    del drafts[index]
                    message = "The tokenizer turns part of a message into a control token. Reword that part."
                    rejected[index] = Rejected("control_string", message)
            encoded = self._assemble(drafts, encodings, rejected, train_on)
        assert encoded is not None
        return encoded

    def _render(self, chat: Chat) -> _Draft:
        """Render for real. Control strings typed in a message hide behind a word meanwhile."""
        contents = [self._hide(role, content) for role, content in zip(*chat, strict=True)]
        layout = self._renderer.layout(Chat(chat.roles, contents))
        if contents == list(chat.contents):
            return _Draft(layout, self._speller)

        def respell(text: str) -> str:
            text = self._typed.sub(lambda match: self._alias(match[0]), text)
            return re.sub(rf"{_HIDDEN}([0-9a-f]+)z", lambda match: bytes.fromhex(match[1]).decode(), text)

        layout = layout._replace(text=respell(layout.text), leads=[respell(lead) for lead in layout.leads])
        return _Draft(layout, self._alias_speller)

    def _hide(self, role: str, content: str) -> str:
        if tag := self._plain_tag.search(content):
            raise Rejected(
                "control_string",
                f"A message contains {tag[0]}. The tokenizer has no token for that tag, so it would look "
                "just like the template's own. Remove it, or use a tokenizer that has it.",
            )

        def hide(match: re.Match[str]) -> str:
            if role == "assistant" and _REPLY_TAG.search(match[0]) and match[0] not in self.template.stops:
                return match[0]
            word = f"{_HIDDEN}{match[0].encode().hex()}z"
            if self._typed.search(word):  # a special token that is a mere digit or letter
                raise Rejected(
                    "control_string", f"A message contains the special token {match[0]}. Remove it."
                )
            return word

        if _HIDDEN in content or _ALIAS in content:
            raise Rejected(
                "control_string", f"A message contains {_HIDDEN} or {_ALIAS}. packline reserves them."
            )
        return self._typed.sub(hide, content)

    def _assemble(
        self,
        drafts: dict[int, _Draft],
        encodings: dict[int, Ids],
        rejected: dict[int, Rejected],
        train_on: TrainOn,
    ) -> Encoded | None:
        """Join the ids and mark the replies. None if the control tokens are not just those of the layouts."""
        arrays = [encodings[index] for index in drafts]
        ids = np.concatenate(arrays, dtype=np.int32) if arrays else np.zeros(0, np.int32)
        lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
        ends = np.cumsum(lengths)

        control_ids: list[int] = []
        control_counts, edge_counts = [], []
        anchors: list[int] = []
        distances: list[int] = []
        first = -2 if train_on == "last" else 0
        for (_, controls, all_anchors, leads), speller in drafts.values():
            control_ids += controls
            control_counts.append(len(controls))
            chosen = all_anchors[first:]
            anchors += chosen
            edge_counts.append(len(chosen))
            distances += map(speller.distance, leads[first:])

        control_at = np.flatnonzero(self._is_control.take(ids))
        controls_before = np.searchsorted(control_at, ends - lengths)
        if ids[control_at].tolist() != control_ids or (
            np.diff(controls_before, append=len(control_at)).tolist() != control_counts
        ):
            return None
        if train_on == "all" or not anchors:
            return Encoded(ids, np.full(len(ids), train_on == "all"), lengths, rejected)

        # Count from the token after each edge's control token, or from its chat's first token.
        anchor = np.array(anchors)
        after_control = np.append(0, control_at + 1)[np.repeat(controls_before, edge_counts) + anchor]
        origin = np.where(anchor > 0, after_control, np.repeat(ends - lengths, edge_counts))
        byte_at = np.append(0, np.cumsum(self._lengths.take(ids)))
        target = byte_at[origin] + distances
        # A token that straddles either edge is trained.
        edges = np.empty(len(target), np.int64)
        edges[0::2] = np.searchsorted(byte_at, target[0::2], side="right") - 1
        edges[1::2] = np.searchsorted(byte_at, target[1::2], side="left")
        edges = np.minimum(edges, np.repeat(ends, edge_counts))
        runs = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(ids))
        return Encoded(ids, np.repeat(np.arange(len(runs)) % 2 == 1, runs), lengths, rejected)


class _Speller:
    """A tokenizer, with the spelling of the control tokens that it goes by."""

    def __init__(self, tokenizer: Tokenizer, controls: dict[str, int], lengths: NDArray[np.int64]) -> None:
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
