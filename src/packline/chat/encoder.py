"""Encode chats and texts into token ids and a loss mask."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from packline.chat.control_strings import TypedStrings, control_tokens, forged, mend
from packline.chat.drafts import Drafter, Drafts, RowLength, as_two_parts
from packline.chat.fast_path.shapes import FEWEST_TO_FILL, Shapes
from packline.chat.images import ImageTokens, marks_without_images
from packline.chat.masking.anchors import Controls
from packline.chat.masking.masks import Masker, Plan, Planner, Plans, Tokens, frame
from packline.chat.preformatted import may_be_preformatted, undone
from packline.chat.settings import Settings, build_templates
from packline.chat.templates.base import RARE, Template
from packline.chat.templates.probes import TOOL_CHAT
from packline.chat.train_on import Training
from packline.errors import RecipeError, Rejected
from packline.model.example import Example, TrainOn, context_of, images_in, trained_replies
from packline.model.example_batch import Chats
from packline.model.reasons import TEMPLATE_REFUSED
from packline.model.sample_images import SampleImages
from packline.model.values.arrays import Ints
from packline.model.values.json_values import strings_in
from packline.model.values.strings import Texts, as_strings, blanked
from packline.tokenizers import TokenizerFiles, build_tokenizer
from packline.tokenizers.named import NamedTokens

# The special tokens that a source means as tokens when it types them.
Meant = tuple[str, ...] | Literal["all"]


class _Planned(NamedTuple):
    """Samples that are ready to be tokenized."""

    chats: Ints  # the position of each sample's chat
    texts: pa.Array
    plans: Plans

    @staticmethod
    def of(chats: Ints | Sequence[int], texts: Texts, plans: Sequence[Plan]) -> "_Planned":
        """`plans` has one plan for all the texts, or one for each."""
        numbers = np.arange(len(chats)) if len(plans) > 1 else np.zeros(len(chats), np.int64)
        return _Planned(np.array(chats, np.int64), as_strings(texts), Plans(plans, numbers))

    @staticmethod
    def in_order(parts: Sequence["_Planned"]) -> "_Planned":
        firsts = accumulate((len(part.plans.distinct) for part in parts), initial=0)
        numbers = np.concatenate(
            [part.plans.numbers + first for part, first in zip(parts, firsts, strict=False)]
        )
        plans = Plans([plan for part in parts for plan in part.plans.distinct], numbers)
        chats, texts = (
            np.concatenate([part.chats for part in parts]),
            pa.concat_arrays([part.texts for part in parts]),
        )
        return _Planned(chats, texts, plans).take(np.argsort(chats, kind="stable"))

    def take(self, positions: Ints) -> "_Planned":
        plans = Plans(self.plans.distinct, self.plans.numbers[positions])
        return _Planned(self.chats[positions], self.texts.take(positions), plans)


class Encoded(NamedTuple):
    """The encoded samples, end to end, and the reasons why the other chats were rejected."""

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    reply_ends: dict[int, list[int]]  # see `Tokens`
    chats: Ints  # the position of each sample's chat
    # These are keyed by the chat's position. A chat's warnings map each reason to its message.
    rejected: dict[int, Rejected]
    warnings: dict[int, dict[str, str]]
    partial: set[int]  # the chats that go on after their last sample
    used_length: bool  # whether the samples might differ with another `row_length`
    images: SampleImages | None = None


class Encoder:
    def __init__(self, files: TokenizerFiles, settings: Settings) -> None:
        self.tokenizer = tokenizer = build_tokenizer(files)
        self.named = NamedTokens(tokenizer, files, settings.named)
        self.templates = build_templates(settings, tokenizer, files, self.named)
        self.controls = control_tokens(tokenizer, [self.named.texts.get("eos_token", "")])
        for template in self.templates:
            self.controls |= template.controls
        family, self._images = settings.images, None
        if family and tokenizer.added.keys() >= set(family.tokens):
            self._images = ImageTokens(family, tokenizer)
            self.controls |= self._images.controls
        self._masker = Masker(tokenizer, self.controls)
        self._planner = Planner(tokenizer, Controls(self.controls), self._masker.lengths)
        self.typed_strings = lru_cache(16)(self._build_typed_strings)
        self._drafter = Drafter(self._planner, self.typed_strings(()), self.named.start_ids, self._images)
        self._files, self._settings = files, settings
        self._templates_with = lru_cache(64)(self._build_templates)
        self._shapes = lru_cache(16)(self._build_shapes)

    def _build_typed_strings(self, meant: Meant) -> TypedStrings:
        tokens = self.tokenizer.added if meant == "all" else meant
        if unknown := [text for text in tokens if text not in self.tokenizer.added]:
            raise RecipeError(
                f"special_tokens has {unknown[0]!r:.60}, but the tokenizer has no such token. Check its "
                "spelling, or add the token to the tokenizer and save that."
            )
        end = self.named.texts.get("eos_token", "")
        return TypedStrings(self.tokenizer, self.controls, self.templates, tokens, end)

    @property
    def image_tokens(self) -> Collection[str]:
        """Empty if the encoder takes no images."""
        return self._images.controls if self._images else ()

    @cached_property
    def _image_templates(self) -> Sequence[Template]:
        if (source := self._settings.image_template) is None:
            return self.templates
        settings = replace(self._settings, template=source, tool_template=None)
        return build_templates(settings, self.tokenizer, self._files, self.named)

    def _build_templates(self, variables: str | None, has_images: bool) -> Sequence[Template]:
        templates = self._image_templates if has_images else self.templates
        try:
            return [each.with_variables(json.loads(variables)) if variables else each for each in templates]
        except RecipeError:
            problem = f"The chat template fails with the record's variables, {variables:.200}."
            raise Rejected(TEMPLATE_REFUSED, problem, "Check their values.") from None

    def _build_shapes(self, variables: str | None) -> Shapes:
        return Shapes(
            self._templates_with(variables, False)[0],
            self._planner.controls,
            self.typed_strings(()).reserved,
            self._settings.split_turns,
        )

    @cached_property
    def _takes_tools(self) -> bool:
        try:
            return bool(self.templates[-1].render(TOOL_CHAT, Training(frozenset([1, 3]))))
        except Rejected:
            return False

    def encode(
        self,
        chats: Chats,
        train_on: TrainOn = "assistant",
        meant: Meant = (),
        *,
        fill: bool = True,
        may_split: bool = True,
        row_length: int | None = None,
    ) -> Encoded:
        """Encode a batch. With `fill`, most chats take the fast path, which gives the same result.

        Of a long chat, the replies that are sure not to fit in `row_length` may be left out. The chat then
        has a sample that is too long.
        """
        typed, row = self.typed_strings(meant), RowLength(self.tokenizer, row_length)
        to_undo = (
            may_be_preformatted(chats) & ~chats.is_prompt
            if self.templates
            else np.zeros(len(chats), np.bool_)
        )
        rejected = marks_without_images(chats) if self._images else {}
        detailed = np.flatnonzero(chats.has_details).tolist()
        examples = dict(zip(detailed, map(self._without_unread_keys, chats.examples(detailed)), strict=True))
        filled: list[_Planned] = []
        is_left = np.ones(len(chats), np.bool_)
        is_left[list(rejected)] = False
        if fill:
            is_plain = is_left & ~chats.is_prompt & ~to_undo
            is_plain[[index for index, example in examples.items() if not _is_plain(example)]] = False
            filled += self._plain_texts(chats, is_plain & chats.is_text & ~chats.has_details, typed)
            filled += self._plain_chats(chats, is_plain & ~chats.is_text, train_on) if self.templates else []
        for part in filled:
            is_left[part.chats] = False
        rest = np.flatnonzero(is_left).tolist()
        unread = [index for index in rest if index not in examples]
        examples |= zip(unread, chats.examples(unread), strict=True)

        drafted: dict[int, Drafts] = {}
        for index in rest:
            example = examples[index]
            try:
                if not example.messages[0].role:
                    drafted[index] = self._drafter.of_text(example.messages[0], typed)
                elif not self.templates:
                    drafted[index] = self._drafter.of_text(as_two_parts(example, train_on), typed)
                else:
                    if to_undo[index]:
                        example = undone(example, template_takes_tools=self._takes_tools)
                    replies = trained_replies(example.roles, context_of(example.messages, train_on), train_on)
                    training = Training(
                        replies, train_on == "all", self._settings.split_turns if may_split else "never"
                    )
                    drafted[index] = self._drafter.of_chat(example, self._template_for, training, typed, row)
            except Rejected as error:
                rejected[index] = Rejected(error.reason, mend(error.message))

        positions = [index for index, each in drafted.items() for _ in each.samples]
        samples = [sample for each in drafted.values() for sample in each.samples]
        rendered = _Planned.of(positions, [text for text, _ in samples], [plan for _, plan in samples])
        tokens, owners = self._tokens(_Planned.in_order([*filled, rendered]), rejected)
        warnings = {n: each.warnings for n, each in drafted.items() if each.warnings and n not in rejected}
        partial = {n for n, each in drafted.items() if each.is_partial}
        tokens, images = self._with_images(tokens, owners, drafted)
        return Encoded(*tokens, owners, rejected, warnings, partial, row.was_asked, images)

    def _with_images(
        self, tokens: Tokens, owners: Ints, drafted: dict[int, Drafts]
    ) -> tuple[Tokens, SampleImages | None]:
        waiting = {chat: iter(each.images) for chat, each in drafted.items() if each.images}
        found = (
            (n, next(waiting[chat]))
            for n, chat in enumerate(owners.tolist() if waiting else ())
            if chat in waiting
        )
        by_sample = {n: runs for n, runs in found if runs}
        return self._images.fill(tokens, by_sample) if by_sample and self._images else (tokens, None)

    def _template_for(self, chat: Example) -> Template:
        differs = bool(self._settings.image_template and images_in(chat.messages))
        return self._templates_with(chat.variables, differs)[-1 if chat.tools else 0]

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

    def _plain_texts(
        self, chats: Chats, is_plain: NDArray[np.bool_], typed: TypedStrings
    ) -> Iterator[_Planned]:
        """The fast path for texts, which takes those that type no control string."""
        if is_plain.any():
            positions = np.flatnonzero(is_plain & ~chats.containing(typed.finder))
            yield _Planned.of(
                positions, chats.contents.take(chats.offsets[positions]), [self._planner.document]
            )

    def _plain_chats(
        self, chats: Chats, is_plain: NDArray[np.bool_], train_on: TrainOn
    ) -> Iterator[_Planned]:
        inverted = train_on == "all"
        for variables, positions in self._by_variables(chats).items():
            is_wanted = np.zeros_like(is_plain)
            is_wanted[positions] = is_plain[positions]
            try:
                shapes = self._shapes(variables)
            except Rejected:  # rendering each chat in full will report the reason
                continue
            for filled in shapes.fill(chats, is_wanted, train_on):
                plans = [
                    self._planner.plan(filled.shape, each, inverted=inverted) for each in filled.leads or [()]
                ]
                yield _Planned.of(filled.positions, filled.texts, plans)

    def _by_variables(self, chats: Chats) -> dict[str | None, Sequence[int] | Ints]:
        """The positions of the chats that share their variables, if those are only settings."""
        groups: dict[str, list[int]] = {}
        for position, variables in chats.variables.items():
            groups.setdefault(variables, []).append(position)
        shared: dict[str | None, Sequence[int] | Ints] = {
            variables: positions
            for variables, positions in groups.items()
            if len(positions) >= FEWEST_TO_FILL
            and all(text.isalnum() and RARE not in text for text in strings_in(json.loads(variables)))
            and not self.typed_strings(()).reserved.intersection(strings_in(json.loads(variables)))
        }
        return {None: np.delete(np.arange(len(chats)), list(chats.variables)), **shared}

    def _tokens(self, planned: _Planned, rejected: dict[int, Rejected]) -> tuple[Tokens, Ints]:
        """Return the tokens, and each sample's chat. Rejects a chat with unplanned control tokens."""
        chats, texts, plans = planned
        respelled = [n for n, plan in enumerate(plans.distinct) if plan.planner is not self._planner]
        is_respelled = np.isin(plans.numbers, respelled)
        encodings = self.tokenizer.encode(blanked(texts, is_respelled))
        if len(at := np.flatnonzero(is_respelled)):
            encodings = encodings.replaced(
                at, plans.distinct[respelled[0]].planner.tokenizer.encode(texts.take(at))
            )

        tokens = self._masker.mask(plans, encodings)
        if tokens is None:
            for chat, number, ids in zip(chats.tolist(), plans.numbers, encodings, strict=True):
                if not self._masker.controls_match(plans.distinct[number], ids):
                    rejected[chat] = forged()
            assert not rejected.keys().isdisjoint(chats.tolist())
            return self._tokens(planned.take(np.flatnonzero(~np.isin(chats, list(rejected)))), rejected)
        if plans.flags(lambda plan: plan.needs_start).any() or plans.flags(lambda plan: plan.needs_end).any():
            assert self.named.end_id is not None
            tokens = frame(tokens, plans, self.named.start_ids, self.named.end_id)
        return tokens, chats


def _is_plain(chat: Example) -> bool:
    return not chat.tools and all(message.is_plain for message in chat.messages)
