"""Show samples as text, with what is trained and what is a control token."""

import codecs
import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

from packline.chat.vocabulary import Vocabulary
from packline.packing.samples import Kind, Samples
from packline.stages.preview import Previewed
from packline.tokenizers.base import any_of

_SHOWN_AT_EACH_END = 600  # characters of a long stretch
# What could steer a terminal, or reorder the text on it.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SIDES = {Kind.CHOSEN: " (chosen)", Kind.REJECTED: " (rejected)"}


class Painter:
    def __init__(self, vocabulary: Vocabulary, *, colour: bool, shorten: bool) -> None:
        self._bytes, self._controls = vocabulary
        spelled = [self._bytes[each].decode(errors="replace") for each in self._controls]
        self._lookalike = re.compile(any_of([*filter(None, spelled), "⟦", "⟧"]))
        self._colour, self._shorten = colour, shorten

    def legend(self) -> str:
        if self._colour:
            trained, control = self._paint("Trained", True, False), self._paint("control token", False, True)
            return f"{trained}, not trained, {control}."
        return "⟦Trained⟧, not trained. A backslash stands before text that only looks like a control token."

    def sample(self, sample: Samples) -> str:
        flags = [False, *map(bool, sample.trained[1:])]  # nothing predicts the first token
        tokens = zip(sample.ids.tolist(), flags, strict=True)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a character may span tokens
        shown = []
        for trained, run in groupby(tokens, lambda token: token[1]):
            parts = [
                self._paint(decoder.decode(b"".join(self._bytes[n] for n, _ in stretch)), trained, is_control)
                for is_control, stretch in groupby(run, lambda token: token[0] in self._controls)
            ]
            shown += ["⟦", *parts, "⟧"] if trained and not self._colour else parts
        return "".join(shown)

    def _paint(self, text: str, trained: bool, is_control: bool) -> str:
        if self._shorten and (hidden := len(text) - 2 * _SHOWN_AT_EACH_END) > _SHOWN_AT_EACH_END:
            text = f"{text[:_SHOWN_AT_EACH_END]} … {hidden:,} more characters … {text[-_SHOWN_AT_EACH_END:]}"
        text = _safe(text)
        if not self._colour:
            return text if is_control else self._lookalike.sub(lambda match: "\\" + match[0], text)
        style = ";".join(["32"] * trained + ["7"] * is_control) or "0"
        # A line break is shown, since it may be trained. Each line is painted alone, for pagers.
        return "\n".join(f"\x1b[{style}m{line}\x1b[0m" for line in text.replace("\n", "⏎\n").split("\n"))


def show(records: Sequence[Previewed], vocabulary: Vocabulary, *, shorten: bool) -> None:
    colour = not os.environ.get("NO_COLOR") and (sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR")))
    painter = Painter(vocabulary, colour=colour, shorten=shorten)
    text = "\n".join([painter.legend(), *(line for record in records for line in _lines(record, painter))])
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _lines(record: Previewed, painter: Painter) -> Iterator[str]:
    samples, place = record.samples, _safe(record.place)
    if not len(samples):
        yield f"\n── {place}: {'filtered' if record.is_filtered else 'rejected'}"
    for index, kind in enumerate(samples.kinds):
        sample = samples.slice(index, index + 1)
        counts = f"{len(sample.ids):,} tokens, {int(sample.trained[1:].sum()):,} trained"
        yield f"\n── {place}{_SIDES.get(kind, '')}: {counts}"
        yield painter.sample(sample)
    for reason, message in record.notes:
        yield f"! {reason}: {_safe(message)}"


def _safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
