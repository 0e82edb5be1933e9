"""The `generic` trainer, for models that shift the labels themselves."""

from collections.abc import Sequence

import pyarrow as pa

from packline.model.example import Task
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.trainers.base import NO_LOSS, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import Grid, ids_and_labels, unshifted_labels
from packline.trainers.image_columns import decode_images, encode_images, image_columns
from packline.trainers.profiles.trl_tasks import Grpo
from packline.trainers.training_code import StoredVersion, collator_lines, trainer_lines


class Generic(Trainer):
    """Writes padded rows with unshifted labels. For two samples in a row of 7, where capitals are trained:

    input_ids     a B C d E . .
    labels        - B C - E - -      (- is -100)
    position_ids  0 1 2 0 1 0 0
    segment_ids   1 1 1 2 2 0 0
    """

    padded = True
    for_transformers = True
    takes_images = True

    @property
    def for_pairs(self) -> Trainer:
        return GenericPairs()

    def for_task(self, task: Task) -> Trainer | None:
        return {"reward": GenericPairs(), "rl": Grpo()}.get(task) or super().for_task(task)

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        boundaries = dict.fromkeys(["position_ids", "segment_ids"], ColumnSpec(spec.length))
        return ids_and_labels(spec) | boundaries | image_columns(spec)

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        grid = Grid(rows.numbers, rows.samples.lengths, spec.length)
        return pa.record_batch(
            grid.pad(
                self.padding(spec),
                input_ids=rows.samples.ids,
                labels=unshifted_labels(rows.samples),
                position_ids=grid.positions(),
                segment_ids=grid.segments(),
            )
            | encode_images(rows, spec, padded=True)
        )

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        grid = Grid(rows.numbers, rows.samples.lengths, spec.length)
        samples = rows.samples.with_tokens(
            ids=grid.take(batch, "input_ids"), trained=grid.take(batch, "labels") != NO_LOSS
        )
        return decode_images(batch, rows, samples, spec)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.read_by_datasets:
            return []
        settings = ["remove_unused_columns=False"]  # the collator needs `segment_ids`, which no model takes
        return [
            "from transformers import Trainer, TrainingArguments",
            *trainer_lines(
                stored, "Trainer", "TrainingArguments", settings, packed=spec.packed, collated=True
            ),
        ]


class GenericPairs(Generic):
    """A pair's chosen and rejected sides are segments 1 and 2, 3 and 4, and so on."""

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.read_by_datasets:
            return []
        return [
            *collator_lines(stored),
            "# In collator([rows[0]]), each chosen side has a row, and its rejected side has the next.",
            "# They need a preference loss, since transformers' Trainer would learn both sides.",
            *["# For TRL's DPOTrainer, set output.trainer to trl."] * (not spec.most_images),
        ]
