"""Make the drafts of one chat or text: its samples as text, each with the plan for its mask."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from packline.chat.control_strings import TypedStrings, mend
from packline.chat.images import ImageRuns, ImageTokens, require_few_tokens
from packline.chat.masking.anchors import Controls
from packline.chat.masking.holes import holes_at, outside
from packline.chat.masking.masks import Plan, Planner
from packline.chat.templates.base import Template, appears, dropped
from packline.chat.train_on import Training
from packline.chat.typed_ends import ended_with, without_ends
from packline.errors import Rejected
from packline.model.example import Example, Message, TrainOn, context_of, images_in, require_unicode
from packline.model.reasons import (
    EMPTY_REPLY,
    NOTHING_TO_TRAIN,
    REASONING_DROPPED,
    TEMPLATE_REFUSED,
    TYPED_CONTROL,
)
from packline.model.values.json_values import strings_in
from packline.tokenizers import Tokenizer

TemplateFor = Callable[[Example], Template]


class Drafts(NamedTuple):
    samples: list[tuple[str, Plan]]
    warnings: dict[str, str]  # each reason's message
    is_partial: bool = False  # whether the chat goes on after its last sample, which is too long already
    images: Sequence[list[ImageRuns]] = ()  # for each sample, if the chat has any


class RowLength:
    """Tells whether a text fits in a row. If nothing asked, the samples don't depend on `pack.length`."""

    def __init__(self, tokenizer: Tokenizer, length: int | None) -> None:
        self._tokenizer, self._length = tokenizer, length
        self.was_asked = False

    def fits(self, text: str) -> bool:
        self.was_asked = True
        require_unicode(text, "The chat")
        return self._length is None or len(self._tokenizer.encode([mend(text)])[0]) <= self._length


class Drafter:
    def __init__(
        self,
        planner: Planner,
        typed: TypedStrings,
        start_ids: Sequence[int],
        images: ImageTokens | None,
    ) -> None:
        self._images = images
        self._planner, self._typed, self._start_ids = planner, typed, start_ids

    @cached_property
    def _alias_planner(self) -> Planner:
        """A planner that knows the control tokens only by alias, and so encodes typed ones as text."""
        aliases = self._typed.aliases
        controls = Controls(
            {aliases[text]: token_id for text, token_id in self._planner.controls.ids.items()}
        )
        return Planner(self._planner.tokenizer.renamed(aliases), controls, self._planner.lengths)

    def of_chat(
        self,
        chat: Example,
        template_for: TemplateFor,
        training: Training,
        typed: TypedStrings,
        row: RowLength,
    ) -> Drafts:
        """Render one chat in full, without the fast path."""
        chat, end = without_ends(chat, typed.ending_of) if typed.meant else (chat, "")
        chat = typed.hide(chat)
        template = template_for(chat)
        images, runs = images_in(chat.messages), []
        try:
            *earlier, last = template.render(chat, training, fits=row.fits)
        except Rejected as error:
            if images and error.reason == TEMPLATE_REFUSED:
                remedy = "The chat has an image, so check that the template takes one there."
                raise Rejected(error.reason, error.message, remedy) from None
            raise
        samples, hidden, lost_reasoning = [], None, False
        for rendered in (*earlier, ended_with(end, last, template.stops) if end else last):
            if images and self._images:
                rendered, own = self._images.expand(rendered, images)
                runs.append(own)
            text, planner = rendered.text, self._planner
            require_unicode(text, "The chat")  # a message's other keys were not checked when it was read
            anchored = planner.controls.anchor_sample(rendered, inverted=training.everything)
            if found := typed.first_hidden(text):
                planner = self._alias_planner
                leads = list(map(typed.respell, anchored.leads))
                anchored = anchored._replace(text=typed.respell(text), leads=leads)
            samples.append((anchored.text, planner.plan(anchored, inverted=training.everything)))
            hidden, lost_reasoning = hidden or found, lost_reasoning or rendered.lost_reasoning
        _require_printed(chat.variables, last.text)
        require_few_tokens(runs)
        warnings = _typed_warning(hidden) | (_reasoning_warning(template) if lost_reasoning else {})
        return Drafts(samples, warnings, last.is_partial, runs)

    def of_text(self, message: Message, typed: TypedStrings) -> Drafts:
        """Plan a text that has no template. All of it is trained, but for the parts that are switched off."""
        text = message.text
        found = typed.typed_in(text)
        planner = self._alias_planner if found else self._planner
        warnings = _typed_warning(next((each for each in found if each not in typed.meant), None))
        has_meant = not typed.meant.isdisjoint(found)
        if not (message.parts_off or has_meant):
            return Drafts([(text, planner.document)], warnings)

        needs_end = not typed.ending_of(text)
        first = self._planner.tokenizer.added[found[0]].id if has_meant and found[0] in typed.meant else None
        needs_start = first not in self._start_ids[:1] or not text.startswith(found[0])
        if has_meant:
            message = replace(message, parts=list(map(typed.with_meant_aliases, message.parts or [text])))
            text = message.text
        holes = holes_at(message, 0)
        edges = [edge for span in outside([(0, len(text))], holes) for edge in span]
        ends_trained = edges[-1:] == [len(text)]
        # An odd number of edges means that the last span runs to the end.
        anchored = planner.controls.anchor(text, [edges[:-1] if ends_trained else edges])
        plan = planner.plan(anchored)._replace(needs_start=needs_start, needs_end=needs_end and ends_trained)
        # A span that ends before a hole is not the end of a reply.
        return Drafts([(text, plan._replace(calls=[]) if len(edges) > 1 + ends_trained else plan)], warnings)


def as_two_parts(chat: Example, train_on: TrainOn) -> Message:
    """A prompt and its completion as one text, for a recipe that has no template."""
    prompt, reply = chat.messages[0], chat.messages[-1]
    is_only_text = all(replace(each, parts=None).is_plain and not each.images for each in chat.messages)
    if chat.is_prompt and chat.roles == ("user",) and not (chat.tools or prompt.images):
        return Message("", parts=[prompt.text], parts_off=[0])
    if chat.roles != ("user", "assistant") or chat.tools or not is_only_text:
        raise Rejected(
            TEMPLATE_REFUSED,
            "With chat.template: none, a record is a text, or one prompt and its completion. This is a "
            "chat with more than that, so it needs a template.",
        )
    if not reply.text.strip():
        raise Rejected(EMPTY_REPLY, "The completion is empty. Fill it or remove the record.")
    if context_of(chat.messages, train_on):
        raise Rejected(NOTHING_TO_TRAIN, "The completion is switched off. Remove the record.")
    _require_printed(chat.variables, "")
    off = [0] * (train_on != "all") + [n + 1 for n in reply.parts_off or []]
    return Message("", parts=[prompt.text, *(reply.parts or [reply.text])], parts_off=off)


def _require_printed(variables: str | None, rendered: str) -> None:
    """Reject a chat if the template leaves out a sentence in its variables. A setting may go unused."""
    for name, value in json.loads(variables).items() if variables else ():
        if any(len(text.split()) > 3 and not appears(text.strip(), rendered) for text in strings_in(value)):
            raise dropped(f"the text of the variable {name!r:.60}")


def _typed_warning(typed: str | None) -> dict[str, str]:
    message = f"The record types {typed}, which is encoded as text and not as that token."
    return {TYPED_CONTROL: message} if typed else {}


def _reasoning_warning(template: Template) -> dict[str, str]:
    message = "The chat template leaves out some of the record's reasoning."
    if switch := template.thinking_switch:
        message += f" Thinking is off. To train it, set chat.variables to {{{switch}: true}}."
    return {REASONING_DROPPED: message}
