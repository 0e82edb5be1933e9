"""The `messages` trainer, which gives the kept records back untokenized, in OpenAI's form."""

from collections.abc import Sequence
from typing import Any

from packline.model.conventions.keys import Record
from packline.model.conventions.openai_form import as_record
from packline.model.example import Example, Task
from packline.trainers.base import RowSpec, Trainer
from packline.trainers.records import RecordSettings, RecordTrainer, prompt_of, with_kept
from packline.trainers.training_code import StoredVersion


class Messages(RecordTrainer):
    default_format = "jsonl"
    takes_images = True

    def for_task(self, task: Task) -> Trainer:
        return self

    def record(
        self, example: Example, truth: Any, kept: Record, line: int, settings: RecordSettings
    ) -> Record:
        if example.is_prompt:
            return with_kept(prompt_of(example, settings) | {"ground_truth": truth}, kept)
        return with_kept(as_record(example, settings.train_on), kept)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        return [f"# Each image's url is a path in {stored.folder!r}."] if spec.most_images else []
