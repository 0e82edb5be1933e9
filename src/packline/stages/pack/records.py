"""For a trainer that takes no tokens: give each sample its record, as the JSON to write."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa

from packline.model.example_batch import EXAMPLES, Chats, examples_of
from packline.model.kept_fields import source_column
from packline.model.sample_images import SampleImages
from packline.model.samples import Samples
from packline.model.values.arrays import joined
from packline.model.values.field_types import parsed
from packline.trainers.base import Trainer
from packline.trainers.records import RecordSettings, RecordTrainer

if TYPE_CHECKING:
    from packline.recipe import Recipe


@dataclass(frozen=True)
class RecordMaker:
    trainer: RecordTrainer
    settings: RecordSettings
    keep: list[str]

    def attach(self, samples: Samples, shard: list[pa.RecordBatch]) -> Samples:
        """`shard` has the samples' examples, among others. The samples need their `source` and `line`."""
        examples = joined(shard, EXAMPLES)
        examples = examples.take(examples["number"].to_numpy().searchsorted(samples["number"]))
        values = (parsed(examples[name]) for name in ("id", "kept", "truth"))
        records = []
        for example, source, line, record_id, kept, truth in zip(
            examples_of(examples), samples["source"], samples["line"].tolist(), *values, strict=True
        ):
            fields = dict.fromkeys(self.keep) | (kept or {})
            fields = {"id": record_id, source_column(fields): source} | fields
            record = self.trainer.record(example, truth, fields, line, self.settings)
            records.append(msgspec.json.encode(record))
        owners, images = Chats(examples).images()
        no_tokens = np.zeros(len(owners), np.int64)
        samples = SampleImages(owners, images.field("name"), no_tokens, no_tokens).onto(samples)
        return samples.with_columns(json=pa.array(records, pa.large_binary()).cast(pa.large_string()))


def record_maker(recipe: "Recipe", trainer: Trainer) -> RecordMaker | None:
    if not isinstance(trainer, RecordTrainer):
        return None
    settings = RecordSettings(recipe.chat.train_on, has_template=recipe.chat.template != "none")
    return RecordMaker(trainer, settings, recipe.output.kept)
