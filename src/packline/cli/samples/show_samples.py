"""Show samples as text, with what is trained and what is a control token."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

from packline.chat.vocabulary import Vocabulary
from packline.engines.terminal import unescaped
from packline.errors import one_line, printable
from packline.model.example import SIDE_NAMES, Kind
from packline.model.sample_images import SampleImages
from packline.model.samples import Samples
from packline.model.values.strings import any_of
from packline.preview.records import Previewed

_SHOWN_AT_EACH_END = 600  # a long text is shortened to this many characters at each end
_SAMPLES_SHOWN, _RUNS_AT_EACH_END = 3, 12  # of a record, and of a sample's trained and untrained runs
# ANSI styles, keyed by (is trained, is a control token). 32 is green, and 7 is reverse video.
_STYLES = {(False, False): "0", (True, False): "32", (False, True): "7", (True, True): "32;7"}


class _Painter:
    def __init__(self, vocabulary: Vocabulary, *, colour: bool, shorten: bool) -> None:
        self._vocabulary = vocabulary
        spelled = [vocabulary.tokens[each].decode(errors="replace") for each in vocabulary.controls]
        self._lookalike = re.compile(any_of([*filter(None, spelled), "⟦", "⟧"]))
        self._colour, self.shorten = colour, shorten

    def legend(self) -> str:
        if self._colour:
            trained, control = self._paint("Trained", True, False), self._paint("control token", False, True)
            return f"{trained}, not trained, {control}."
        return "⟦Trained⟧, not trained. A backslash stands before text that only looks like a control token."

    def sample(self, sample: Samples) -> str:
        runs = []
        for trained, run in groupby(self._vocabulary.pieces(sample), lambda piece: piece.trained):
            text = "".join(self._paint(*piece[:3]) for piece in run)
            runs.append(f"⟦{text}⟧" if trained and not self._colour else text)
        if self.shorten and (hidden := len(runs) - 2 * _RUNS_AT_EACH_END) > _RUNS_AT_EACH_END:
            runs[_RUNS_AT_EACH_END:-_RUNS_AT_EACH_END] = [f"\n… about {hidden // 2:,} more turns …\n"]
        return "".join(runs)

    def _paint(self, text: str, trained: bool, is_control: bool) -> str:
        if self.shorten and (hidden := len(text) - 2 * _SHOWN_AT_EACH_END) > _SHOWN_AT_EACH_END:
            text = f"{text[:_SHOWN_AT_EACH_END]} … {hidden:,} more characters … {text[-_SHOWN_AT_EACH_END:]}"
        text = printable(text)
        if not self._colour:
            return text if is_control else self._lookalike.sub(lambda match: "\\" + match[0], text)
        style = _STYLES[trained, is_control]
        # A line break is shown, since it may be trained. Each line is painted alone, for pagers.
        return "\n".join(f"\x1b[{style}m{line}\x1b[0m" for line in text.replace("\n", "⏎\n").split("\n"))


def show(records: Sequence[Previewed], vocabulary: Vocabulary, *, shorten: bool) -> None:
    colour = not os.environ.get("NO_COLOR") and (sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR")))
    painter = _Painter(vocabulary, colour=colour, shorten=shorten)
    legend = (
        painter.legend()
        if any(each.samples.per_token for each in records)
        else "Records, as they are written."
    )
    text = "\n".join([legend, *(line for record in records for line in _lines(record, painter))])
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=unescaped(sys.stdout))


def _lines(record: Previewed, painter: _Painter) -> Iterator[str]:
    samples, place = record.samples, one_line(record.place)
    if not len(samples):
        yield f"\n── {place}: {'filtered' if record.is_filtered else 'rejected'}"
    count = min(len(samples), _SAMPLES_SHOWN) if painter.shorten else len(samples)
    for index in range(count):
        sample = samples.slice(index, index + 1)
        side = f" (sample {index + 1} of {len(samples)})" if len(samples) > 1 else ""
        if samples["kind"][index] == Kind.PAIR and len(samples) > 1:
            side = f" ({SIDE_NAMES[index]})"
        if "json" in samples.per_sample:
            yield f"\n── {place}"
        else:
            counts = f"{len(sample.ids):,} tokens, {int(sample.trained[1:].sum()):,} trained"
            if in_images := SampleImages.of(sample).tokens:
                counts += f", {in_images:,} in images ({in_images / len(sample.ids):.0%})"
            label = f", labelled {sample['label'][0]:g}" if "label" in samples.per_sample else ""
            yield f"\n── {place}{side}: {counts}{label}"
        yield painter.sample(sample)
    if count < len(samples):
        yield f"… and {len(samples) - count:,} more. `packline inspect --full` shows them."
    for reason, message in record.notes:
        yield f"! {reason}: {one_line(message)}"
