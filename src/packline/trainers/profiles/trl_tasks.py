"""The `trl` trainer's rows for TRL's DPO, reward, KTO and GRPO trainers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from packline.formats.tables.records import JsonLines
from packline.model.conventions.keys import Record
from packline.model.example import Example
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints, gather, offsets_of
from packline.packing.pairs import prompt_lengths
from packline.trainers.base import Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import interleaved, lists, sides_of, with_label
from packline.trainers.records import (
    RecordSettings,
    RecordTrainer,
    has_plain_prompts,
    prompt_of,
    unread_fields,
    with_kept,
)
from packline.trainers.training_code import StoredVersion, trainer_lines

ON_ANY_DEVICE = "use_cpu=not torch.accelerator.is_available()"  # TRL refuses to run on a CPU without this

# `RewardTrainer` would take DPO's replies for whole chats. It fails on a margin that is no number.
_NOT_FOR_REWARD = "These replies lack their prompts. For RewardTrainer, set task: reward in the recipe."


class _Ids(Trainer):
    """Writes only lists of ids, with one record to a row."""

    packs = False
    names: tuple[str, ...]

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return dict.fromkeys(self.names, ColumnSpec(spec.length, spec.pad_id))

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return {
            name.replace("_ids", "_mask"): (np.arange(batch[name].shape[1]) < counts[name][:, None]).astype(
                np.int32
            )
            for name in self.names
        }


class _PromptAndReplies(_Ids):
    """The first column is the prompt, and each other column has what follows it on one side."""

    trains_all_after_prompt = True

    def _lists(self, samples: Samples) -> dict[str, pa.Array]:
        prompts, sides = prompt_lengths(samples), len(self.names) - 1
        starts, ends = (each.reshape(-1, sides).T for each in (samples.offsets[:-1], samples.offsets[1:]))
        spans = [(starts[0], starts[0] + prompts), *zip(starts + prompts, ends, strict=True)]
        return {
            name: lists(gather(samples.ids, start, end - start), offsets_of(end - start))
            for name, (start, end) in zip(self.names, spans, strict=True)
        }

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        parts = interleaved(batch, *(name for side in self.names[1:] for name in ("prompt_ids", side)))
        trained = np.repeat(np.arange(len(parts)) % 2 == 1, np.diff(parts.offsets.to_numpy()))
        return rows.samples.with_tokens(ids=parts.flatten().to_numpy(), trained=trained)

    def trained_tokens(self, samples: Samples) -> int:
        return len(samples.ids) - int(prompt_lengths(samples)[samples.records].sum())


class Dpo(_PromptAndReplies):
    """For the sides `a b C D` and `a b E`:

    prompt_ids    a b
    chosen_ids    C D
    rejected_ids  E
    """

    names = ("prompt_ids", "chosen_ids", "rejected_ids")

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return {"margin": pa.string()} if spec.holds_other_columns else {}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        guard = dict.fromkeys(self.other_columns(spec), pa.repeat(_NOT_FOR_REWARD, len(rows)))
        return pa.record_batch(self._lists(rows.samples) | guard)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.read_by_datasets:
            return []
        return [
            "from trl import DPOConfig, DPOTrainer",
            "import torch",
            "class TokenizedDPOTrainer(DPOTrainer):",
            "    def _prepare_dataset(self, dataset, *args, **kwargs):",
            "        return dataset",
            "# These rows are not for RewardTrainer. For that, set task: reward.",
            *trainer_lines(stored, "TokenizedDPOTrainer", "DPOConfig", ["max_length=None", ON_ANY_DEVICE]),
        ]


class Reward(_Ids):
    """Writes each side whole, as the reward model will be given a chat to score."""

    formats = ("parquet", "arrow", "dataset_dict")
    names = ("chosen_ids", "rejected_ids")

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        sides = sides_of(rows.samples).values()
        return pa.record_batch([lists(side.ids, side.offsets) for side in sides], list(self.names))

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        ids = interleaved(batch, *self.names).flatten().to_numpy()
        return rows.samples.with_tokens(ids=ids, trained=np.ones(len(ids), np.bool_))

    def trained_tokens(self, samples: Samples) -> int:
        return len(samples.ids) - len(samples)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        return [
            "from trl import RewardConfig, RewardTrainer",
            "import torch",
            "# `model` is an AutoModelForSequenceClassification, with num_labels=1.",
            *trainer_lines(stored, "RewardTrainer", "RewardConfig", ["max_length=None", ON_ANY_DEVICE]),
        ]


class Kto(_PromptAndReplies):
    formats = Reward.formats
    names = ("prompt_ids", "completion_ids")
    writes_label = True

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return {"label": pa.bool_()}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        return pa.record_batch(self._lists(rows.samples) | {"label": rows.samples["label"] > 0})

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        return with_label(super().decode(batch, rows, spec), batch, "label")

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        return [
            "from trl import KTOConfig, KTOTrainer",
            "import torch",
            "class TokenizedKTOTrainer(KTOTrainer):",
            "    def _prepare_dataset(self, dataset, processing_class, args, name):",
            "        if name == 'train':  # the trainer takes the rows in order",
            "            dataset = dataset.shuffle(seed=args.seed)",
            "        def mismatch(batch):  # for the KL term, each prompt gets another reply of its batch",
            "            ids = batch['completion_ids']",
            "            return {'KL_completion_ids': ids[-1:] + ids[:-1]}",
            "        size = args.per_device_train_batch_size",
            "        return dataset.map(mismatch, batched=True, batch_size=size)",
            *trainer_lines(
                stored, "TokenizedKTOTrainer", "KTOConfig", [f"max_length={spec.length}", ON_ANY_DEVICE]
            ),
        ]


_RESTORING = [
    "import json",
    "def restored(value, key=None):",
    "    # The files hold a missing key as null, and the arguments of a call as JSON text.",
    "    if key in ('prompt', 'arguments') and isinstance(value, str):",
    "        return json.loads(value) if key == 'arguments' else restored(json.loads(value))",
    "    if isinstance(value, dict):",
    "        return {name: restored(each, name) for name, each in value.items() if each is not None}",
    "    return [restored(each) for each in value] if isinstance(value, list) else value",
    "def with_prompts(batch):",
    "    return batch | {'prompt': [restored(each, 'prompt') for each in batch['prompt']]}",
]


class Grpo(RecordTrainer):
    def record(
        self, example: Example, truth: Any, kept: Record, line: int, settings: RecordSettings
    ) -> Record:
        return with_kept(prompt_of(example, settings) | {"ground_truth": truth}, kept)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        variables = [f"chat_template_kwargs={dict(stored.variables)!r}"] if stored.variables else []
        lines = trainer_lines(
            stored, "GRPOTrainer", "GRPOConfig", [ON_ANY_DEVICE, *variables], "reward_funcs=reward"
        )
        if not has_plain_prompts(stored):
            datasets = ["rows", "validation"] if stored.validation else ["rows"]
            loaded = next(n for n, line in enumerate(lines) if line.startswith("args ="))
            is_text = isinstance(stored.file_format, JsonLines)
            transform = "lambda batch: with_prompts(as_columns(batch))" if is_text else "with_prompts"
            lines[loaded:loaded] = [*_RESTORING, *(f"{each}.set_transform({transform})" for each in datasets)]
        return [
            "from trl import GRPOConfig, GRPOTrainer",
            "import torch",
            "# Define reward(completions, ground_truth, **other_columns), to score each completion.",
            *unread_fields(stored, "GRPOTrainer"),
            *lines,
        ]
