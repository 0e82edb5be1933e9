"""The `trl` trainer. TRL's collators pad the rows, and the model shifts the labels."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from packline.model.example import Task
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import (
    boundaries,
    ids_and_labels,
    per_sample,
    per_token,
    unshifted_labels,
    values_of,
)
from packline.trainers.image_columns import decode_images, encode_images, image_columns
from packline.trainers.profiles.trl_tasks import ON_ANY_DEVICE, Dpo, Grpo, Kto, Reward
from packline.trainers.training_code import StoredVersion, trainer_lines


class Trl(Trainer):
    """Writes rows for `SFTTrainer`. Unpacked rows have no `seq_lengths`. Where capitals are trained:

    input_ids    a B C d E
    labels       - B C - E      (- is -100)
    seq_lengths  3 2
    """

    for_transformers = True
    takes_images = True

    def for_task(self, task: Task) -> Trainer:
        return {"sft": self, "preference": Dpo(), "reward": Reward(), "kto": Kto(), "rl": Grpo()}[task]

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        lengths = {"seq_lengths": ColumnSpec(spec.most_samples, per_sample=True)} if spec.packed else {}
        return ids_and_labels(spec) | lengths | image_columns(spec)

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        columns = {
            "input_ids": per_token(rows, rows.samples.ids),
            "labels": per_token(rows, unshifted_labels(rows.samples)),
            "seq_lengths": per_sample(rows, rows.samples.lengths),
            **encode_images(rows, spec, padded=False),
        }
        return pa.record_batch({name: columns[name] for name in self.columns(spec)})

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        trained = values_of(batch, "labels") != NO_LOSS
        samples = rows.samples.with_tokens(ids=values_of(batch, "input_ids"), trained=trained)
        return decode_images(batch, rows, samples, spec)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return boundaries(batch.get("seq_lengths", counts["input_ids"][:, None]), batch["input_ids"].shape[1])

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.read_by_datasets:
            return []
        # TRL's default `max_length` would cut the rows.
        settings = ["max_length=None", ON_ANY_DEVICE, "dataset_kwargs={'skip_prepare_dataset': True}"]
        settings += ["remove_unused_columns=False"] if spec.most_images else []
        collated = spec.packed or bool(spec.most_images)
        return [
            "from trl import SFTConfig, SFTTrainer",
            "import torch",
            # TRL's own collator ignores `seq_lengths` before 1.20, and never checks whether the model keeps
            # samples apart.
            *trainer_lines(
                stored, "SFTTrainer", "SFTConfig", settings, packed=spec.packed, collated=collated
            ),
        ]
