"""Encode chats and texts into token ids and a loss mask."""

from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from packline.chat.control_strings import TypedStrings, control_tokens, forged, mend
from packline.chat.fast_path.shapes import Shapes
from packline.chat.masking.anchors import Anchored, Renderer
from packline.chat.masking.masks import Masker, Plan, Speller, Tokens, frame
from packline.chat.settings import Settings, build_templates
from packline.chat.train_on import context_replies, skipped_replies
from packline.errors import Rejected
from packline.model.example import Example, TrainOn, require_unicode
from packline.model.example_batch import Chats
from packline.model.reasons import NOTHING_TO_TRAIN, REASONING_DROPPED, TEMPLATE_REFUSED, TYPED_CONTROL
from packline.tokenizers import TokenizerFiles, build_tokenizer
from packline.tokenizers.base import Ids
from packline.tokenizers.named import NamedTokens

_Draft = tuple[str, Plan, dict[str, str]]  # a text that is ready to encode, its plan and its warnings


class Encoded(NamedTuple):
    """The encoded samples, end to end, and the reasons why the other chats were rejected."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    # Both dicts are keyed by the chat's position. A chat's warnings map each reason to its message.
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
        """A speller that knows the control tokens only by alias, and so encodes typed ones as text."""
        aliases = self._typed.aliases
        controls = {aliases[text]: token_id for text, token_id in self.controls.items()}
        return Speller(self.tokenizer.renamed(aliases), controls, self._masker.lengths)

    def encode(self, chats: Chats, train_on: TrainOn = "assistant", *, fill: bool = True) -> Encoded:
        """Encode a batch. With `fill`, most chats take the fast path, which gives the same result."""
        texts: list[str] = [""] * len(chats)
        plans: list[Plan | None] = [None] * len(chats)
        detailed = np.flatnonzero(chats.has_details).tolist()
        examples = dict(zip(detailed, map(self._without_unread_keys, chats.examples(detailed)), strict=True))
        if fill and self.templates:
            is_plain = ~chats.is_text
            is_plain[[index for index, example in examples.items() if not _is_plain(example)]] = False
            self._fill(chats, is_plain, train_on, texts, plans)
        rest = [index for index, plan in enumerate(plans) if plan is None]
        unread = [index for index in rest if index not in examples]
        examples |= zip(unread, chats.examples(unread), strict=True)

        rejected: dict[int, Rejected] = {}
        warnings: dict[int, dict[str, str]] = {}
        is_context = context_replies(chats, train_on)
        for index in rest:
            example = examples[index]
            try:
                if example.messages[0].role:
                    context = np.flatnonzero(is_context[chats.offsets[index] : chats.offsets[index + 1]])
                    draft = self._render if self.templates else self._prompt_and_completion
                    texts[index], plans[index], found = draft(example, tuple(context.tolist()), train_on)
                else:
                    texts[index], plans[index], found = self._unformatted(
                        example.messages[0].text, prompt=None
                    )
            except Rejected as error:
                rejected[index] = error
            else:
                if found:
                    warnings[index] = found
        tokens = self._tokens(texts, plans, rejected)
        return Encoded(*tokens, rejected, {n: each for n, each in warnings.items() if n not in rejected})

    def _without_unread_keys(self, chat: Example) -> Example:
        """Drop message keys that the template ignores, such as a timestamp, to allow the fast path."""
        if not self.templates or not any(message.other_keys for message in chat.messages):
            return chat
        reads = self.templates[-1 if chat.tools else 0].reads
        messages = [
            replace(
                each, other_keys={key: value for key, value in (each.other_keys or {}).items() if reads(key)}
            )
            for each in chat.messages
        ]
        return replace(chat, messages=messages)

    def _fill(
        self,
        chats: Chats,
        is_plain: NDArray[np.bool_],
        train_on: TrainOn,
        texts: list[str],
        plans: list[Plan | None],
    ) -> None:
        """Set the text and the plan of each chat that takes the fast path."""
        inverted = train_on == "all"
        for filled in self._shapes.fill(chats, is_plain, train_on):
            shared = None if filled.leads else self._speller.plan(filled.shape, inverted=inverted)
            for number, index in enumerate(filled.positions):
                texts[index] = filled.texts[number]
                plans[index] = shared or self._speller.plan(
                    filled.shape, filled.leads[number], inverted=inverted
                )

    def _render(self, chat: Example, context: tuple[int, ...], train_on: TrainOn) -> _Draft:
        """Render one chat in full, without the fast path."""
        skipped = skipped_replies(chat.roles, context, train_on)
        try:
            anchored = self._renderers[-1 if chat.tools else 0].anchored(self._typed.hide(chat), skipped)
        except Rejected as error:
            raise Rejected(error.reason, mend(error.message)) from None
        require_unicode(anchored.text, "The chat")  # a message's other keys were not checked when it was read
        typed = self._typed.first_hidden(anchored.text)
        speller = self._speller
        if typed:
            speller, respell = self._alias_speller, self._typed.respell
            anchored = anchored._replace(
                text=respell(anchored.text), leads=list(map(respell, anchored.leads))
            )
        return (
            anchored.text,
            speller.plan(anchored, inverted=train_on == "all"),
            _warnings(typed, anchored.lost_reasoning),
        )

    def _prompt_and_completion(self, chat: Example, context: tuple[int, ...], train_on: TrainOn) -> _Draft:
        if chat.roles != ("user", "assistant") or not _is_plain(chat):
            raise Rejected(
                TEMPLATE_REFUSED,
                "With chat.template: none, a record is a text, or one prompt and its completion. This is a "
                "chat with more than that, so it needs a template.",
            )
        prompt, completion = (message.text for message in chat.messages)
        if not completion.strip():
            raise Rejected("empty_reply", "The completion is empty. Fill it or remove the record.")
        if context:
            raise Rejected(NOTHING_TO_TRAIN, "The completion is switched off. Remove the record.")
        return self._unformatted(prompt + completion, prompt=None if train_on == "all" else prompt)

    def _unformatted(self, text: str, prompt: str | None) -> _Draft:
        """Plan a text that has no template. Whatever follows `prompt` is trained, or all if it is None."""
        typed = self._typed.find(text)
        speller = self._alias_speller if typed else self._speller
        if prompt is None:
            return text, speller.document, _warnings(typed)
        return text, speller.plan(Anchored(text, (), [0], [prompt]), framed=True), _warnings(typed)

    def _tokens(self, texts: list[str], plans: list[Plan | None], rejected: dict[int, Rejected]) -> Tokens:
        """Encode the texts that have a plan, and reject any whose control tokens differ from the plan's."""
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


def _is_plain(chat: Example) -> bool:
    return not chat.tools and all(message.is_plain for message in chat.messages)


def _warnings(typed: str | None, lost_reasoning: bool = False) -> dict[str, str]:
    warnings = {}
    if typed:
        warnings[TYPED_CONTROL] = f"The record types {typed}, which is encoded as text and not as that token."
    if lost_reasoning:
        warnings[REASONING_DROPPED] = "The chat template leaves out some of the record's reasoning."
    return warnings
