"""Encode chats and texts into token ids and a loss mask."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from packline.chat.control_strings import TypedStrings, control_tokens, forged, mend
from packline.chat.fast_path.shapes import Shapes
from packline.chat.masking.anchors import Controls
from packline.chat.masking.holes import holes_at, outside
from packline.chat.masking.markers import appears, dropped
from packline.chat.masking.masks import Masker, Plan, Speller, Tokens, frame
from packline.chat.preformatted import may_be_preformatted, undone
from packline.chat.settings import Settings, build_templates
from packline.chat.templates.base import RARE, Template
from packline.chat.templates.probes import TOOL_CHAT
from packline.chat.train_on import context_of, skipped_replies
from packline.chat.typed_ends import ended_with, without_ends
from packline.errors import RecipeError, Rejected
from packline.model.arrays import Ints
from packline.model.example import Example, Message, TrainOn, require_unicode, strings_in
from packline.model.example_batch import Chats
from packline.model.reasons import NOTHING_TO_TRAIN, REASONING_DROPPED, TEMPLATE_REFUSED, TYPED_CONTROL
from packline.tokenizers import TokenizerFiles, build_tokenizer
from packline.tokenizers.base import Ids
from packline.tokenizers.named import NamedTokens

# The special tokens that a source means as tokens when it types them.
Meant = tuple[str, ...] | Literal["all"]

_Draft = tuple[str, Plan, dict[str, str]]  # a text that is ready to encode, its plan and its warnings

_FEWEST_TO_FILL = 8  # chats that must share their variables for the fast path to pay off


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
        self._masker = Masker(tokenizer, self.controls)
        self._speller = Speller(tokenizer, Controls(self.controls), self._masker.lengths)
        self.typed_strings = lru_cache(16)(self._build_typed_strings)
        self._templates_with = lru_cache(64)(self._build_templates)
        self._shapes = lru_cache(16)(self._build_shapes)

    def _build_typed_strings(self, meant: Meant = ()) -> TypedStrings:
        tokens = self.tokenizer.added if meant == "all" else meant
        if unknown := [text for text in tokens if text not in self.tokenizer.added]:
            raise RecipeError(
                f"special_tokens has {unknown[0]!r:.60}, but the tokenizer has no such token. Check its "
                "spelling, or add the token to the tokenizer and save that."
            )
        end = self.named.texts.get("eos_token", "")
        return TypedStrings(self.tokenizer, self.controls, self.templates, tokens, end)

    def _build_templates(self, variables: str | None) -> Sequence[Template]:
        try:
            return [
                each.with_variables(json.loads(variables)) if variables else each for each in self.templates
            ]
        except RecipeError:
            problem = f"The chat template fails with the record's variables, {variables:.200}."
            raise Rejected(TEMPLATE_REFUSED, problem, "Check their values.") from None

    def _build_shapes(self, variables: str | None) -> Shapes:
        return Shapes(
            self._templates_with(variables)[0], self._speller.controls, self.typed_strings().reserved
        )

    @cached_property
    def _alias_speller(self) -> Speller:
        """A speller that knows the control tokens only by alias, and so encodes typed ones as text."""
        aliases = self.typed_strings().aliases
        controls = Controls({aliases[text]: token_id for text, token_id in self.controls.items()})
        return Speller(self.tokenizer.renamed(aliases), controls, self._masker.lengths)

    @cached_property
    def _takes_tools(self) -> bool:
        try:
            return bool(self.templates[-1].render(TOOL_CHAT))
        except Rejected:
            return False

    def encode(
        self, chats: Chats, train_on: TrainOn = "assistant", meant: Meant = (), *, fill: bool = True
    ) -> Encoded:
        """Encode a batch. With `fill`, most chats take the fast path, which gives the same result."""
        texts: list[str] = [""] * len(chats)
        plans: list[Plan | None] = [None] * len(chats)
        typed = self.typed_strings(meant)
        to_undo = may_be_preformatted(chats) if self.templates else np.zeros(len(chats), np.bool_)
        detailed = np.flatnonzero(chats.has_details).tolist()
        examples = dict(zip(detailed, map(self._without_unread_keys, chats.examples(detailed)), strict=True))
        if fill and self.templates:
            is_plain = ~chats.is_text & ~to_undo
            is_plain[[index for index, example in examples.items() if not _is_plain(example)]] = False
            self._fill(chats, is_plain, train_on, texts, plans)
        rest = [index for index, plan in enumerate(plans) if plan is None]
        unread = [index for index in rest if index not in examples]
        examples |= zip(unread, chats.examples(unread), strict=True)

        rejected: dict[int, Rejected] = {}
        warnings: dict[int, dict[str, str]] = {}
        for index in rest:
            example = examples[index]
            try:
                if not example.messages[0].role:
                    draft = self._unformatted(example.messages[0], typed)
                elif not self.templates:
                    draft = self._unformatted(_as_two_parts(example, train_on), typed)
                else:
                    if to_undo[index]:
                        example = undone(example, template_takes_tools=self._takes_tools)
                    draft = self._render(example, train_on, typed)
            except Rejected as error:
                rejected[index] = Rejected(error.reason, mend(error.message))
            else:
                texts[index], plans[index], found = draft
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
        for variables, positions in self._by_variables(chats).items():
            is_wanted = np.zeros_like(is_plain)
            is_wanted[positions] = is_plain[positions]
            try:
                shapes = self._shapes(variables)
            except Rejected:  # rendering each chat in full will report the reason
                continue
            for filled in shapes.fill(chats, is_wanted, train_on):
                shared = None if filled.leads else self._speller.plan(filled.shape, inverted=inverted)
                for number, index in enumerate(filled.positions):
                    texts[index] = filled.texts[number]
                    plans[index] = shared or self._speller.plan(
                        filled.shape, filled.leads[number], inverted=inverted
                    )

    def _by_variables(self, chats: Chats) -> dict[str | None, Sequence[int] | Ints]:
        """The positions of the chats that share their variables, if those are only settings."""
        groups: dict[str, list[int]] = {}
        for position, variables in chats.variables.items():
            groups.setdefault(variables, []).append(position)
        shared: dict[str | None, Sequence[int] | Ints] = {
            variables: positions
            for variables, positions in groups.items()
            if len(positions) >= _FEWEST_TO_FILL
            and all(text.isalnum() and RARE not in text for text in strings_in(json.loads(variables)))
            and not self.typed_strings().reserved.intersection(strings_in(json.loads(variables)))
        }
        return {None: np.delete(np.arange(len(chats)), list(chats.variables)), **shared}

    def _render(self, chat: Example, train_on: TrainOn, typed: TypedStrings) -> _Draft:
        """Render one chat in full, without the fast path."""
        skipped, inverted = (
            skipped_replies(chat.roles, context_of(chat, train_on), train_on),
            train_on == "all",
        )
        chat, end = without_ends(chat, typed.ending_of) if typed.meant else (chat, "")
        chat = typed.hide(chat)
        template = self._templates_with(chat.variables)[-1 if chat.tools else 0]
        rendered = template.render(chat, skipped)
        if end:
            rendered = ended_with(end, rendered, template.stops)
        text, spans, lost_reasoning, holes = rendered
        require_unicode(text, "The chat")  # a message's other keys were not checked when it was read
        _require_printed(chat.variables, text)
        if holes:  # with `inverted`, the spans mark what is not trained
            spans = sorted([*spans, *outside(holes, spans)]) if inverted else list(outside(spans, holes))
        speller, anchored = self._speller, self._speller.controls.anchor(text, spans)
        if hidden := typed.first_hidden(text):
            speller = self._alias_speller
            anchored = anchored._replace(
                text=typed.respell(text), leads=list(map(typed.respell, anchored.leads))
            )
        return anchored.text, speller.plan(anchored, inverted=inverted), _warnings(hidden, lost_reasoning)

    def _unformatted(self, message: Message, typed: TypedStrings) -> _Draft:
        """Plan a text that has no template. All of it is trained, but for the parts that are switched off."""
        text = message.text
        found = typed.typed_in(text)
        speller = self._alias_speller if found else self._speller
        warnings = _warnings(next((each for each in found if each not in typed.meant), None))
        has_meant = not typed.meant.isdisjoint(found)
        if not (message.parts_off or has_meant):
            return text, speller.document, warnings

        needs_end = not typed.ending_of(text)
        first = self.tokenizer.added[found[0]].id if has_meant and found[0] in typed.meant else None
        needs_start = first not in self.named.start_ids[:1] or not text.startswith(found[0])
        if has_meant:
            message = replace(message, parts=list(map(typed.with_meant_aliases, message.parts or [text])))
            text = message.text
        holes = holes_at(message, 0)
        edges = [edge for span in outside([(0, len(text))], holes) for edge in span]
        ends_trained = edges[-1:] == [len(text)]
        # An odd number of edges means that the last span runs to the end.
        anchored = speller.controls.anchor(text, [edges[:-1] if ends_trained else edges])
        plan = speller.plan(anchored)._replace(needs_start=needs_start, needs_end=needs_end and ends_trained)
        return text, plan, warnings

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
        if any(plan.needs_start or plan.needs_end for plan in kept.values()):
            assert self.named.end_id is not None
            tokens = frame(tokens, list(kept.values()), self.named.start_ids, self.named.end_id)
        return tokens


def _as_two_parts(chat: Example, train_on: TrainOn) -> Message:
    """A prompt and its completion as one text, for a recipe that has no template."""
    prompt, reply = chat.messages[0], chat.messages[-1]
    is_only_text = all(replace(each, parts=None).is_plain for each in chat.messages)
    if chat.roles != ("user", "assistant") or chat.tools or not is_only_text:
        raise Rejected(
            TEMPLATE_REFUSED,
            "With chat.template: none, a record is a text, or one prompt and its completion. This is a "
            "chat with more than that, so it needs a template.",
        )
    if not reply.text.strip():
        raise Rejected("empty_reply", "The completion is empty. Fill it or remove the record.")
    if context_of(chat, train_on):
        raise Rejected(NOTHING_TO_TRAIN, "The completion is switched off. Remove the record.")
    _require_printed(chat.variables, "")
    off = [0] * (train_on != "all") + [n + 1 for n in reply.parts_off or []]
    return Message("", parts=[prompt.text, *(reply.parts or [reply.text])], parts_off=off)


def _require_printed(variables: str | None, rendered: str) -> None:
    """Reject a chat if the template leaves out a sentence in its variables. A setting may go unused."""
    for name, value in json.loads(variables).items() if variables else ():
        if any(len(text.split()) > 3 and not appears(text.strip(), rendered) for text in strings_in(value)):
            raise dropped(f"the text of the variable {name!r:.60}")


def _is_plain(chat: Example) -> bool:
    return not chat.tools and all(message.is_plain for message in chat.messages)


def _warnings(typed: str | None, lost_reasoning: bool = False) -> dict[str, str]:
    warnings = {}
    if typed:
        warnings[TYPED_CONTROL] = f"The record types {typed}, which is encoded as text and not as that token."
    if lost_reasoning:
        warnings[REASONING_DROPPED] = "The chat template leaves out some of the record's reasoning."
    return warnings
