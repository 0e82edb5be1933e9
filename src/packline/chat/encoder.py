"""Encode chats and documents: their ids, and for each token whether it is trained."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.chat.batch import Batch, TrainOn
from packline.chat.control_strings import TypedStrings, control_tokens, forged, mend
from packline.chat.fast_path.shapes import Shapes
from packline.chat.masking.anchors import Anchored, Renderer
from packline.chat.masking.masks import Masker, Plan, Speller, Tokens, frame
from packline.chat.settings import Settings, build_templates
from packline.chat.templates.base import Chat
from packline.errors import Rejected, require_unicode
from packline.model.reasons import REASONING_DROPPED, TYPED_CONTROL
from packline.tokenizers import TokenizerFiles, build_tokenizer
from packline.tokenizers.base import Ids
from packline.tokenizers.named import NamedTokens

_Draft = tuple[str, Plan, dict[str, str]]  # a text that is ready to encode, and its warnings


class Encoded(NamedTuple):
    """The samples that could be encoded, end to end, and why the others could not."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    # Both by position among those given. A warning is a message under its reason.
    rejected: dict[int, Rejected]
    warnings: dict[int, dict[str, str]]


class Encoder:
    def __init__(self, files: TokenizerFiles, settings: Settings) -> None:
        self.tokenizer = tokenizer = build_tokenizer(files)
        self.named = NamedTokens(tokenizer, files, settings.named)
        self.templates = build_templates(settings, tokenizer, files, self.named)
        self.controls = control_tokens(tokenizer, [self.named.texts.get("eos_token", "")])
        for template in self.templates:
            self.controls |= template.controls
        self._renderers = [Renderer(template, self.controls) for template in self.templates]
        self._typed = TypedStrings(tokenizer, self.controls, self.templates)
        self._masker = Masker(tokenizer, self.controls)
        self._speller = Speller(tokenizer, self.controls, self._masker.lengths)

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self._renderers[0], self._typed.reserved)

    @cached_property
    def _alias_speller(self) -> Speller:
        """Knows the control tokens by other names, and so encodes their usual spelling as text."""
        aliases = self._typed.aliases
        controls = {aliases[text]: token_id for text, token_id in self.controls.items()}
        return Speller(self.tokenizer.renamed(aliases), controls, self._masker.lengths)

    def encode(
        self, samples: Batch | Sequence[Chat | str], train_on: TrainOn = "assistant", *, fill: bool = True
    ) -> Encoded:
        """A string is a document. A chat's `skipped` replies are never trained.

        With `fill`, most chats take the fast path. The result is the same.
        """
        batch = self._without_unread_keys(samples if isinstance(samples, Batch) else Batch.of(samples))
        texts: list[str] = [""] * batch.size
        plans: list[Plan | None] = [None] * batch.size
        if fill and self.templates:
            self._fill(batch, train_on, texts, plans)
        rejected: dict[int, Rejected] = {}
        warnings: dict[int, dict[str, str]] = {}
        rest = [index for index, plan in enumerate(plans) if plan is None]
        for index, sample in zip(
            rest, batch.samples(rest, train_on if self.templates else "assistant"), strict=True
        ):
            try:
                if isinstance(sample, str):
                    texts[index], plans[index], found = self._unformatted(sample, prompt=None)
                else:
                    draft = self._render if self.templates else self._prompt_and_completion
                    texts[index], plans[index], found = draft(sample, train_on)
            except Rejected as error:
                rejected[index] = error
            else:
                if found:
                    warnings[index] = found
        tokens = self._tokens(texts, plans, rejected)
        return Encoded(*tokens, rejected, {n: each for n, each in warnings.items() if n not in rejected})

    def _without_unread_keys(self, batch: Batch) -> Batch:
        if not self.templates:
            return batch
        read = {}
        for index, messages in batch.fields.items():
            reads = self.templates[-1 if index in batch.tools else 0].reads
            read[index] = [{key: value for key, value in each.items() if reads(key)} for each in messages]
        return batch._replace(fields={index: fields for index, fields in read.items() if any(fields)})

    def _fill(self, batch: Batch, train_on: TrainOn, texts: list[str], plans: list[Plan | None]) -> None:
        """Set the text and the plan of each chat that takes the fast path."""
        inverted = train_on == "all"
        for filled in self._shapes.fill(batch, train_on):
            shared = None if filled.leads else self._speller.plan(filled.shape, inverted=inverted)
            for number, index in enumerate(filled.positions):
                texts[index] = filled.texts[number]
                plans[index] = shared or self._speller.plan(
                    filled.shape, filled.leads[number], inverted=inverted
                )

    def _render(self, chat: Chat, train_on: TrainOn) -> _Draft:
        """Render for real."""
        try:
            layout = self._renderers[-1 if chat.tools else 0].layout(self._typed.hide(chat))
        except Rejected as error:
            raise Rejected(error.reason, mend(error.message)) from None
        # Contents were checked when they were read. Other keys matter only once a template has used them.
        require_unicode(layout.text, "The chat")
        typed = self._typed.first_hidden(layout.text)
        speller = self._speller
        if typed:
            speller, respell = self._alias_speller, self._typed.respell
            layout = layout._replace(text=respell(layout.text), leads=list(map(respell, layout.leads)))
        return (
            layout.text,
            speller.plan(layout, inverted=train_on == "all"),
            _warnings(typed, layout.lost_reasoning),
        )

    def _prompt_and_completion(self, chat: Chat, train_on: TrainOn) -> _Draft:
        if chat.roles != ("user", "assistant") or chat.fields or chat.tools:
            raise Rejected(
                "template_refused",
                "With chat.template: none, a record is a text, or one prompt and its completion. This is a "
                "chat with more than that, so it needs a template.",
            )
        prompt, completion = chat.contents
        if not completion.strip():
            raise Rejected("empty_reply", "The completion is empty. Fill it or remove the record.")
        if chat.skipped:
            raise Rejected("nothing_to_train", "The completion is switched off. Remove the record.")
        return self._unformatted(prompt + completion, prompt=None if train_on == "all" else prompt)

    def _unformatted(self, text: str, prompt: str | None) -> _Draft:
        """A text that no template frames. It is trained after its `prompt`."""
        typed = self._typed.find(text)
        speller = self._alias_speller if typed else self._speller
        if prompt is None:
            return text, speller.document, _warnings(typed)
        return text, speller.plan(Anchored(text, (), [0], [prompt]), framed=True), _warnings(typed)

    def _tokens(self, texts: list[str], plans: list[Plan | None], rejected: dict[int, Rejected]) -> Tokens:
        """Encode the texts that have a plan. One with other control tokens than it says is `rejected`."""
        kept = {index: plan for index, plan in enumerate(plans) if plan is not None}
        encodings: list[Ids] = []
        for speller, run in groupby(kept, lambda index: kept[index].speller):
            encodings += speller.tokenizer.encode([texts[index] for index in run])

        tokens = self._masker.mask(list(kept.values()), encodings)
        if tokens is None:
            by_index = dict(zip(kept, encodings, strict=True))
            for index, ids in by_index.items():
                if not self._masker.controls_match(kept[index], ids):
                    del kept[index]
                    rejected[index] = forged()
            tokens = self._masker.mask(list(kept.values()), [by_index[index] for index in kept])
        assert tokens is not None
        if any(framed := [plan.framed for plan in kept.values()]):
            assert self.named.end_id is not None
            tokens = frame(tokens, framed, self.named.start_ids, self.named.end_id)
        return tokens


def _warnings(typed: str | None, lost_reasoning: bool = False) -> dict[str, str]:
    warnings = {}
    if typed:
        warnings[TYPED_CONTROL] = f"The record types {typed}, which is encoded as text and not as that token."
    if lost_reasoning:
        warnings[REASONING_DROPPED] = "The chat template leaves out some of the record's reasoning."
    return warnings
