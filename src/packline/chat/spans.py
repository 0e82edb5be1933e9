"""Find the replies in the text of any Jinja template.

Templates rewrite earlier turns, so the renderings of growing prefixes can't be compared. Instead, a copy of
the chat gets a marker word after each message, and each reply is located in that one rendering: from the
end of the generation prompt, through the first stop string after the reply's marker.
"""

import re
from contextlib import suppress

from packline.chat.jinja import JinjaRenderer
from packline.chat.template import Chat, Rendered, rare_word
from packline.errors import RecipeError, Rejected
from packline.tokenizers import AddedToken, Tokenizer, TokenizerFiles
from packline.tokenizers.base import any_of

_STEM = rare_word("marker").title()
_MARKER = re.compile(rf"{_STEM}\d{{6}}Z")
_PROBE = Chat(("user", "assistant") * 2, ["One", "Two", "Three", "Four"])


def _marker(index: int) -> str:
    return f"{_STEM}{index:06d}Z"


def _marked(chat: Chat) -> Chat:
    """The marker goes before trailing whitespace, so that a template that trims still does."""
    contents = []
    for index, content in enumerate(chat.contents):
        body = content.rstrip()
        contents.append(body + _marker(index) + content[len(body) :] if body else content)
    return Chat(chat.roles, contents)


def _is_control(text: str, token: AddedToken, mentioned: bool, tokenizer: Tokenizer) -> bool:
    """Whether only the template may produce this token. Words that extend a vocabulary are not such."""
    if token.special:
        # Any character that the vocabulary lacks becomes the unknown token.
        return bool(text.strip()) and (mentioned or token.id != tokenizer.unknown_id)
    return mentioned and re.fullmatch(r"\s*[<\[].+[>\]]\s*", text) is not None


class JinjaTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer, files: TokenizerFiles) -> None:
        named = tokenizer.named | files.named
        self._renderer = JinjaRenderer(source, named)
        self.constants = self._renderer.constants
        try:
            written = self._renderer.text(_PROBE, generation_prompt=True)
            with suppress(Rejected):
                written += self._renderer.text(Chat(("system", *_PROBE.roles), ["Zero", *_PROBE.contents]))
            mentioned = " ".join([written, *self.constants, named.get("eos_token", "")])
            self.controls = {
                text: token.id
                for text, token in tokenizer.added.items()
                if _is_control(text, token, text in mentioned, tokenizer)
            }
            self.plain_tags = sorted(set(re.findall(r"<\|[^\s<>|]+\|>", written)) - self.controls.keys())
            self._tags = re.compile(any_of([*self.controls, *self.plain_tags]))
            self._pieces = re.compile(rf"{self._tags.pattern}|<[^<>\s]+>|\w+|.", re.DOTALL)
            declared = [
                text
                for text, token_id in self.controls.items()
                if text == named.get("eos_token") or token_id in files.stop_ids
            ]
            self._learn_stops(declared)
            self._learn_header()
            self.render(Chat(_PROBE.roles[:2], _PROBE.contents[:2]))
        except Rejected as error:
            raise RecipeError(
                f"The chat template fails on a plain question and answer. {error.message} "
                "Set chat.template to a template made for this tokenizer, or to chatml."
            ) from None

    def _learn_stops(self, declared: list[str]) -> None:
        """Read the end of a turn from what follows an earlier reply and the last one."""
        probe = _marked(_PROBE)
        text = self._renderer.text(probe)
        ends = self._marker_ends(probe, text)
        after_first = text[ends[1] : ends[2]].partition(probe.contents[2])[0]
        after_last = text[ends[3] :]
        shared = self._tags.findall(after_last[: self._match(after_first, after_last)])
        always_prompts = text == self._renderer.text(probe, generation_prompt=True)
        if shared and not always_prompts:
            found = shared[-1:]
        else:
            found = self._tags.findall(after_first)[:1] + self._tags.findall(after_last)[:1]
        self.stops = list(dict.fromkeys(found + declared))
        self._closer = ""
        if not any(stop in after_last for stop in self.stops):
            # Only the next role's tag ends a turn (GLM), so a last reply needs one to learn to stop.
            self._closer = "".join(found[:1])
            for role in ("tool", "system", "assistant"):
                with suppress(Rejected):
                    probe = _marked(Chat(("user", "assistant", role), _PROBE.contents[:3]))
                    text = self._renderer.text(probe)
                    ends = self._marker_ends(probe, text)
                    self.stops += self._tags.findall(text, ends[1], ends[2])[:1]
        self._stop = re.compile(any_of(self.stops))

    def _learn_header(self) -> None:
        """Keep the generation prompt, and the part of it that stands before every reply."""
        question = _marked(Chat(_PROBE.roles[:1], _PROBE.contents[:1]))
        prompted = self._renderer.text(question, generation_prompt=True)
        start = self._match(self._renderer.text(question), prompted)
        self._opener = prompted[start:]
        self._header = self._opener[: self._match(self._opener, self._renderer.text(_marked(_PROBE))[start:])]

    def render(self, chat: Chat) -> Rendered:
        real = self._renderer.text(chat)
        marked = _marked(chat)
        text = self._renderer.text(marked)
        if _MARKER.sub("", text) != real:
            raise _unplaced("The template's text depends on how a message ends.")
        ends = self._marker_ends(marked, text)
        if chat.roles[-1] == "assistant":
            real, text = real + self._closer, text + self._closer
        markers = [match.end() for match in _MARKER.finditer(text)]

        def unmarked(position: int) -> int:
            return position - len(_marker(0)) * sum(end <= position for end in markers)

        spans = []
        previous_end = 0
        for index, role in enumerate(chat.roles):
            if role != "assistant":
                continue
            if index not in ends:
                raise Rejected("empty_reply", f"Message {index + 1} is an empty reply. Fill it or remove it.")
            start = self._start(marked, text, ends, index)
            stop = self._stop.search(text, ends[index])
            if stop is None:
                raise _unplaced(f"No stop token follows message {index + 1}.")
            if start < previous_end or set(_MARKER.findall(text, start, stop.end())) != {_marker(index)}:
                raise _unplaced(f"The template runs message {index + 1} together with another.")
            spans.append((unmarked(start), unmarked(stop.end())))
            previous_end = stop.end()
        return Rendered(real, spans)

    def _marker_ends(self, marked: Chat, text: str) -> dict[int, int]:
        """Where each message that isn't blank ends in `text`."""
        ends = {}
        for index, (role, content) in enumerate(zip(*marked, strict=True)):
            if not content.strip():
                continue
            at = text.find(_marker(index))
            if at < 0:
                raise Rejected(
                    "template_dropped",
                    f"The chat template leaves out message {index + 1} ({role}). "
                    "Remove that message, or use a template that prints it.",
                )
            ends[index] = at + len(_marker(index))
        return ends

    def _start(self, marked: Chat, text: str, ends: dict[int, int], index: int) -> int:
        """Where the prompt ends from which the model would write reply `index`."""
        if index - 1 in ends and marked.roles[index - 1] != "assistant":
            before = Chat(marked.roles[:index], marked.contents[:index])
            _, found, tail = self._renderer.text(before, generation_prompt=True).partition(_marker(index - 1))
            if found:
                return ends[index - 1] + self._match(tail, text[ends[index - 1] : ends[index]])
        # No question leads to this reply, so look for the usual header. Content can't forge one with a tag.
        previous = max((end for end in ends.values() if end < ends[index]), default=0)
        at = text.find(self._header, previous, ends[index]) if self._tags.search(self._header) else -1
        if at < 0:
            raise _unplaced(f"Message {index + 1} follows no question, and the template gives it no header.")
        return at + self._match(self._opener, text[at : ends[index]])

    def _match(self, prompt: str, text: str) -> int:
        """How far `text` follows `prompt`, by pieces, or `<think>` would match the `<` of `</think>`."""
        if text.startswith(prompt):
            return len(prompt)
        length = 0
        for wanted, found in zip(self._pieces.finditer(prompt), self._pieces.finditer(text), strict=False):
            if wanted[0] != found[0]:
                break
            length = found.end()
        return length


def _unplaced(why: str) -> Rejected:
    return Rejected("reply_not_found", f"{why} So it is not certain which tokens to train.")
