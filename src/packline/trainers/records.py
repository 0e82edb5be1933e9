"""The base of the trainers that take records, and tokenize them themselves."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from packline.model.conventions.keys import Record
from packline.model.conventions.openai_form import as_message, settings_of
from packline.model.example import Example, TrainOn, images_in
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.trainers.base import ColumnSpec, RowSpec, Trainer
from packline.trainers.training_code import StoredVersion


class RecordSettings(NamedTuple):
    train_on: TrainOn
    has_template: bool  # false for `chat.template: none`


class RecordTrainer(Trainer):
    """The pack stage calls `record`, and puts the result in each sample's column `json`."""

    tokenized = False
    packs = False
    needs_truth = False  # whether a source's prompts must have a ground truth

    @abstractmethod
    def record(
        self, example: Example, truth: Any, kept: Record, line: int, settings: RecordSettings
    ) -> Record:
        """Return the record to write. `kept` has its id, its source's name and its other kept fields."""

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return {}

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return {"json": pa.large_string()}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        return pa.record_batch({"json": rows.samples.per_sample["json"]})

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        return rows.samples.with_columns(json=batch["json"])

    def trained_tokens(self, samples: Samples) -> int:
        return 0  # that is up to the trainer


def with_kept(record: Record, kept: Record) -> Record:
    return record | {name: value for name, value in kept.items() if name not in record}


def prompt_of(example: Example, settings: RecordSettings) -> Record:
    """A content without images is a string. Arguments stay JSON text, or Parquet would merge their keys."""
    if not (settings.has_template or images_in(example.messages)):
        return {"prompt": "".join(each.text for each in example.messages)}
    messages = [
        as_message(each) | ({} if each.images else {"content": each.text}) for each in example.messages
    ]
    return {"prompt": messages} | settings_of(example)


def has_plain_prompts(stored: StoredVersion) -> bool:
    """Whether `datasets` loads the prompts as the template should get them."""
    return stored.fields.get("prompt") in ("text", [{"role": "text", "content": "text"}])


def unread_fields(stored: StoredVersion, trainer: str) -> Iterator[str]:
    for name in ("tools", "chat_template_kwargs"):
        if name in stored.fields:
            yield f"# Some prompts have their own {name}. {trainer} takes {name} only from its config."
