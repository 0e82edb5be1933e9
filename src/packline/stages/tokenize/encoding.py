"""Turn a batch of examples into samples. Tokenize and the preview both go through this."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.chat.encoder import Encoder, Meant
from packline.chat.estimates import estimated
from packline.errors import Rejected
from packline.model.example import Kind, Task, TrainOn
from packline.model.example_batch import Chats, notes_on
from packline.model.reasons import BAD_PAIR, Note
from packline.model.samples import Samples
from packline.model.values.arrays import sums
from packline.sources.schemas.records.pairs import on_side
from packline.stages.tokenize.content_hashes import content_hashes


class Tokenized(NamedTuple):
    samples: Samples
    notes: list[Note]  # for each reject or warning, in the order of their numbers
    used_length: bool  # whether the samples might differ with another `row_length`


def tokenize_examples(
    encoder: Encoder | None,
    examples: pa.RecordBatch,
    train_on: TrainOn,
    meant: Meant = (),
    *,
    fill: bool,
    row_length: int | None = None,
    task: Task | None = None,
) -> Tokenized:
    chats, kinds = Chats(examples), examples["kind"].to_numpy()
    # A pair or a label is about some replies alone, and is one sample. A run that mixes in other records
    # stops.
    is_judged = Kind.PAIR in kinds or task == "kto"
    if (is_judged or task == "rl") and train_on == "all":
        train_on = "assistant"
    if encoder:
        encoded = encoder.encode(
            chats, train_on, meant, fill=fill, may_split=not is_judged, row_length=row_length
        )
    else:
        encoded = estimated(chats, train_on)

    rejects: dict[int, Rejected] = {}  # by record. A record is kept or rejected whole
    for chat, error in sorted(encoded.rejected.items()):
        record = int(chats.records[chat])
        side = chat - int(chats.records.searchsorted(record))
        rejects.setdefault(record, on_side(side, error) if kinds[record] == Kind.PAIR else error)
    for record in _pairs_with_equal_sides(examples, chats):
        rejects.setdefault(record, Rejected(BAD_PAIR, "The two sides differ only in a redacted value."))
    said = {(record, error.reason): error.message for record, error in rejects.items()}
    for chat, warnings in encoded.warnings.items():
        if (record := int(chats.records[chat])) not in rejects:
            said |= {(record, reason): message for reason, message in warnings.items()}
    in_order = sorted(said.items(), key=lambda each: each[0][0])
    notes = notes_on(examples, [(record, reason, message) for (record, reason), message in in_order])

    records = chats.records[encoded.chats]
    inherited = [
        "kind",
        "number",
        "line",
        "id",
        *(name for name in ("label", "kept") if examples[name].null_count < len(examples)),
    ]
    samples = (
        Samples.of(encoded.lengths, records)
        .with_tokens(ids=encoded.ids, trained=encoded.trained.view(np.uint8))
        .with_columns(**{name: examples[name].take(records) for name in inherited})
        .with_columns(
            content=content_hashes(examples, chats)[records],
            shares_row=(kinds[records] == Kind.PAIR).view(np.uint8),
        )
    )
    if encoded.images:
        samples = encoded.images.onto(samples)
    if ends := encoded.reply_ends:
        samples = samples.with_columns(
            reply_ends=pa.array(map(ends.get, range(len(samples))), pa.list_(pa.int32()))
        )
    if encoded.partial:
        is_last = np.diff(encoded.chats, append=-1) != 0
        samples = samples.with_columns(is_partial=np.isin(encoded.chats, list(encoded.partial)) & is_last)
    is_kept = ~np.isin(records, list(rejects))
    return Tokenized(
        samples if is_kept.all() else samples.take(np.flatnonzero(is_kept)), notes, encoded.used_length
    )


def _pairs_with_equal_sides(examples: pa.RecordBatch, chats: Chats) -> list[int]:
    """Export rejects such pairs, but redaction can make new ones."""
    if len(chats) == len(examples):
        return []
    sizes = sums(pc.binary_length(chats.contents).to_numpy(), chats.offsets)
    alike = chats.records[np.flatnonzero((np.diff(chats.records) == 0) & (np.diff(sizes) == 0))]
    sides = examples["sides"].take(alike).to_pylist()
    return [record for record, (one, other) in zip(alike.tolist(), sides, strict=True) if one == other]
