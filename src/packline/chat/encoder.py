"""Encode chats and documents: their ids, and for each token whether it is trained."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby, islice
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.chat.layout import Layout, Renderer
from packline.chat.masks import Masker, Plan, Speller, Tokens, frame
from packline.chat.settings import Settings, build_templates
from packline.chat.shapes import Shape, Shapes
from packline.chat.template import Chat
from packline.chat.typed import TypedStrings, control_tokens, forged, mend
from packline.errors import PacklineError, Rejected, require_unicode
from packline.tokenizers import TokenizerFiles, build_tokenizer
from packline.tokenizers.base import Ids
from packline.tokenizers.named import NamedTokens

TrainOn = Literal["assistant", "last", "all"]

TYPED_CONTROL = "typed_control"
REASONING_DROPPED = "reasoning_dropped"

_CHECK_EVERY = 512

_Draft = tuple[str, Plan, dict[str, str]]  # a text that is ready to encode, and its warnings


class FillingDiffers(PacklineError):
    """A spot check found a rule in the template that the fast path's probes had missed."""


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
        self, samples: Sequence[Chat | str], train_on: TrainOn = "assistant", *, fill: bool = True
    ) -> Encoded:
        """Encode a batch, in which a string is a document. A chat's `skipped` replies are never trained.

        With `fill`, most chats take the fast path, and `FillingDiffers` may be raised.
        """
        texts: dict[int, str] = {}
        plans: dict[int, Plan] = {}
        rejected: dict[int, Rejected] = {}
        warnings: dict[int, dict[str, str]] = {}
        checked: dict[Shape, Plan] = {}
        everything = train_on == "all"
        for index, sample in enumerate(samples):
            try:
                if isinstance(sample, str):
                    draft = self._unformatted(sample, prompt=None)
                elif not self.templates:
                    draft = self._prompt_and_completion(sample, everything)
                else:
                    chat = sample
                    if chat.fields or train_on != "assistant":
                        chat = self._prepared(sample, train_on)
                    if fill and (filled := self._shapes.fill(chat)):
                        shape, _, texts[index] = filled
                        plan = checked.get(shape)
                        if (not plan or index % _CHECK_EVERY == 0) and not self._shapes.agrees(chat, filled):
                            raise FillingDiffers
                        if not plan or not shape.has_fixed_leads:
                            plan = checked[shape] = self._speller.plan(shape.layout(filled), everything)
                        plans[index] = plan
                        continue
                    draft = self._render(chat, everything)
            except Rejected as error:
                rejected[index] = error
                continue
            texts[index], plans[index], found = draft
            if found:
                warnings[index] = found
        tokens = self._tokens(texts, plans, rejected)
        return Encoded(*tokens, rejected, {n: each for n, each in warnings.items() if n not in rejected})

    def _prepared(self, chat: Chat, train_on: TrainOn) -> Chat:
        """The chat without keys that the template ignores, and with spans only where the mask needs them."""
        if chat.fields:
            reads = self.templates[-1 if chat.tools else 0].reads
            fields = [{key: value for key, value in each.items() if reads(key)} for each in chat.fields]
            chat = chat._replace(fields=fields if any(fields) else None)
        if train_on != "assistant":
            chat = chat._replace(skipped=_skipped(chat.roles, chat.skipped, train_on))
        return chat

    def _render(self, chat: Chat, inverted: bool) -> _Draft:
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
        return layout.text, speller.plan(layout, inverted), _warnings(typed, layout.lost_reasoning)

    def _prompt_and_completion(self, chat: Chat, everything: bool) -> _Draft:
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
        return self._unformatted(prompt + completion, prompt=None if everything else prompt)

    def _unformatted(self, text: str, prompt: str | None) -> _Draft:
        """A text that no template frames. It is trained after its `prompt`."""
        typed = self._typed.find(text)
        speller = self._alias_speller if typed else self._speller
        if prompt is None:
            return text, speller.document, _warnings(typed)
        return text, speller.plan(Layout(text, (), [0], [prompt]), False, framed=True), _warnings(typed)

    def _tokens(self, texts: dict[int, str], plans: dict[int, Plan], rejected: dict[int, Rejected]) -> Tokens:
        """Encode the texts. Those in which the tokenizer finds other control tokens move to `rejected`."""
        encodings: list[Ids] = []
        pending = iter(texts.values())
        for speller, run in groupby(plan.speller for plan in plans.values()):
            encodings += speller.tokenizer.encode(list(islice(pending, len(list(run)))))

        tokens = self._masker.mask(list(plans.values()), encodings)
        if tokens is None:
            by_index = dict(zip(plans, encodings, strict=True))
            for index, ids in by_index.items():
                if not self._masker.controls_match(plans[index], ids):
                    del plans[index]
                    rejected[index] = forged()
            tokens = self._masker.mask(list(plans.values()), [by_index[index] for index in plans])
        assert tokens is not None
        if any(framed := [plan.framed for plan in plans.values()]):
            assert self.named.end_id is not None
            tokens = frame(tokens, framed, self.named.start_ids, self.named.end_id)
        return tokens


@lru_cache(4096)
def _skipped(roles: tuple[str, ...], switched_off: tuple[int, ...], train_on: TrainOn) -> tuple[int, ...]:
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    if train_on == "last":
        return tuple(sorted({*replies[:-1], *switched_off}))
    # With `all`, the spans are what is not trained.
    return tuple(index for index in replies if index not in switched_off)


def _warnings(typed: str | None, lost_reasoning: bool = False) -> dict[str, str]:
    warnings = {}
    if typed:
        warnings[TYPED_CONTROL] = f"The record types {typed}, which is encoded as text and not as that token."
    if lost_reasoning:
        warnings[REASONING_DROPPED] = "The chat template leaves out some of the record's reasoning."
    return warnings
