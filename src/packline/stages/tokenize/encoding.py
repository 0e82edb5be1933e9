"""Turn a batch of examples into samples. Tokenize and the preview both go through this."""

import numpy as np
import pyarrow as pa

from packline.chat.encoder import Encoder, Meant
from packline.errors import Rejected
from packline.model.example import Kind, TrainOn
from packline.model.example_batch import Chats
from packline.model.reasons import Note
from packline.model.samples import Samples
from packline.sources.schemas.pairs import on_side
from packline.stages.tokenize.content_hashes import content_hashes


def tokenize_examples(
    encoder: Encoder, examples: pa.RecordBatch, train_on: TrainOn, meant: Meant = (), *, fill: bool
) -> tuple[Samples, list[Note]]:
    """The samples, and a note for each reject or warning, in the order of their numbers."""
    chats, kinds = Chats(examples), examples["kind"].to_numpy()
    if Kind.PAIR in kinds and train_on == "all":  # pairs are never mixed with other records
        train_on = "assistant"  # a pair trains only the replies that differ
    encoded = encoder.encode(chats, train_on, meant, fill=fill)

    rejects: dict[int, Rejected] = {}  # by record. A record is kept or rejected whole
    for chat, error in sorted(encoded.rejected.items()):
        record = int(chats.records[chat])
        side = chat - int(chats.records.searchsorted(record))
        rejects.setdefault(record, on_side(side, error) if kinds[record] == Kind.PAIR else error)
    said = {(record, error.reason): error.message for record, error in rejects.items()}
    for chat, warnings in encoded.warnings.items():
        if (record := int(chats.records[chat])) not in rejects:
            said |= {(record, reason): message for reason, message in warnings.items()}
    notes = [
        Note(
            examples["number"][record].as_py(),
            examples["line"][record].as_py(),
            examples["id"][record].as_py(),
            reason,
            message,
        )
        for (record, reason), message in sorted(said.items(), key=lambda each: each[0][0])
    ]

    records = np.delete(chats.records, list(encoded.rejected))
    inherited = [
        "kind",
        "number",
        "line",
        "id",
        *(["label"] if examples["label"].null_count < len(examples) else []),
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
    is_kept = ~np.isin(records, list(rejects))
    return samples if is_kept.all() else samples.take(np.flatnonzero(is_kept)), notes
