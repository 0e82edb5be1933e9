"""Helpers for the training code that packline prints, including what TRL and transformers share."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from packline.formats.base import Format
from packline.model.values.field_types import FieldType

# A test split is never used for validation, since choosing a checkpoint with it would spoil the test.
_VALIDATION_NAMES = ("validation", "valid", "val", "dev", "eval")


class StoredVersion(NamedTuple):
    """What the printed code needs to know about a version's files."""

    folder: str
    file_format: Format
    files: Mapping[str, Sequence[str]]  # the names of each split's row files
    variables: Mapping[str, Any]  # the recipe's `chat.variables`
    length: int | None  # the recipe's `pack.length`
    fields: Mapping[str, FieldType]  # those of an untokenized record
    # For an output with images, the attributes of the image processor that the recipe changes.
    processor: Mapping[str, Any] | None = None

    @property
    def validation(self) -> str | None:
        """The split to evaluate on while training."""
        return next((name for name in _VALIDATION_NAMES if name in self.files), None)

    def paths(self, split: str) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.files[split]]


def yaml_lines(keys: Mapping[str, Any]) -> list[str]:
    """Format a config. JSON is YAML too, and quotes any path safely."""
    return [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]


def command(start: str, arguments: Sequence[str | tuple[str, ...]]) -> list[str]:
    """Format a shell command, with an argument, or a flag and its value, on each line."""
    lines = [start, *(f"    {shlex.join([each] if isinstance(each, str) else each)}" for each in arguments)]
    return [*(f"{line} \\" for line in lines[:-1]), lines[-1]]


def call(name: str, function: str, arguments: Sequence[str]) -> list[str]:
    """Format `name = function(arguments)`, with one argument on each line if the call is long."""
    line = f"{name} = {function}({', '.join(arguments)})"
    return (
        [line]
        if len(line) <= 100
        else [f"{name} = {function}(", *(f"    {each}," for each in arguments), ")"]
    )


def collator_lines(stored: StoredVersion, *arguments: str) -> list[str]:
    lines = ["import packline"]
    if stored.processor is not None:
        lines.append("# `processor` is the model's AutoProcessor.")
        lines += [f"processor.image_processor.{name} = {value!r}" for name, value in stored.processor.items()]
        arguments = ("processor", *arguments)
    return [*lines, f"collator = packline.Collator({', '.join([repr(stored.folder), *arguments])})"]


def trainer_lines(
    stored: StoredVersion,
    trainer: str,
    config: str,
    settings: Sequence[str],
    *arguments_too: str,
    packed: bool = False,
    collated: bool = False,
) -> list[str]:
    """Return code that runs transformers' `Trainer` or a subclass on `rows`, `model` and `tokenizer`."""
    lines, settings, arguments = (
        [],
        list(settings),
        ["model", "args=args", "train_dataset=rows", *arguments_too],
    )
    if packed:  # a row is a batch of samples already
        settings += ["per_device_train_batch_size=1", "per_device_eval_batch_size=1"]
    if stored.validation:
        lines.append(f"validation = {stored.file_format.as_dataset(stored.folder, stored.validation)}")
        settings.append("eval_strategy='epoch'")
        arguments.append("eval_dataset=validation")
    if collated:
        lines += collator_lines(stored, "model=model")
        arguments.append("data_collator=collator")
    arguments.append(f"processing_class={'tokenizer' if stored.processor is None else 'processor'}")
    return [
        *lines,
        *call("args", config, settings),
        *call("trainer", trainer, arguments),
        "trainer.train()",
    ]
