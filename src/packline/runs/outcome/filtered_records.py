"""Pick the examples that a report shows of each filter's work."""

from collections import defaultdict
from itertools import islice

import numpy as np

from packline.model.example import Example
from packline.model.example_batch import examples_of
from packline.model.reasons import Note
from packline.report.contents import FilteredRecord
from packline.runs.manifests import CurateManifest, ExportManifest
from packline.runs.run import Run

_CHARACTERS_AT_EACH_END = 150  # of a message
_MESSAGES_AT_EACH_END = 2


def first_filtered(run: Run, most: int) -> list[FilteredRecord]:
    """The first `most` records that each filter left out."""
    origins = run.manifest("export", ExportManifest).origins
    found: dict[str, list[FilteredRecord]] = defaultdict(list)
    for filtered, examples, origin in zip(
        run.manifest("curate", CurateManifest).filtered, run.examples, origins, strict=True
    ):
        notes: dict[int, Note] = {}
        for reason, count in filtered.notes.items():
            own = (note for note in run.store.notes(filtered) if note.reason == reason)
            notes |= {note.number: note for note in islice(own, min(count, most - len(found[reason])))}
        for batch in run.store.batches(examples) if notes else []:
            batch = batch.filter(np.isin(batch["number"], list(notes)))
            for number, example in zip(batch["number"].to_pylist(), examples_of(batch), strict=True):
                note = notes[number]
                (file, line), message = run.place(origin, note.line), run.redacted(note.message)
                found[note.reason].append(
                    FilteredRecord(note.reason, file, line, message, _shortened(example))
                )
    return [each for name in dict.fromkeys(each.name for each in run.job.filters) for each in found[name]]


def _shortened(example: Example) -> str:
    lines, ends = [], _CHARACTERS_AT_EACH_END
    for message in example.messages:
        text = " ".join(f"{message.reasoning or ''} {message.text}".split())
        text = text if len(text) <= 3 * ends else f"{text[:ends]} … {text[-ends:]}"
        lines.append(f"{message.role}: {text}" if message.role else text)
    if (hidden := len(lines) - 2 * _MESSAGES_AT_EACH_END) > 1:
        lines[_MESSAGES_AT_EACH_END:-_MESSAGES_AT_EACH_END] = [f"… {hidden:,} more messages …"]
    return "\n".join(lines)
