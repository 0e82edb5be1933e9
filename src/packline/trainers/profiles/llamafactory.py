"""The `llamafactory` trainer, which loads a saved `DatasetDict` through `tokenized_path`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from packline.model.example import SIDE_NAMES, Task
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints, gather, offsets_of
from packline.packing.pairs import prompt_lengths
from packline.tokenizers.models.model_config import ModelFacts
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import Grid, interleaved, lists, sides_of, unshifted_labels, with_label
from packline.trainers.one_sample import OneSample, sample_columns, sample_specs
from packline.trainers.training_code import StoredVersion, yaml_lines

_MEDIA = dict.fromkeys(["images", "videos", "audios"], pa.null())  # two of the collators insist on these
_PACKING = pa.struct({"sequence_boundaries": pa.list_(pa.int32()), "right_padding_length": pa.int32()})
_ENDLESS = 2**31 - 1


class _Saved(OneSample):
    default_format = "dataset_dict"
    formats = ("dataset_dict",)
    language = "yaml"
    stage: str

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        keys: dict[str, Any] = {
            "stage": self.stage,
            "tokenized_path": stored.folder,
            "dataset": "packline",  # it must have a value, which is not used
            "cutoff_len": spec.length + self.spare_slots,
        }
        if spec.packed:  # a row is a batch of samples already
            keys |= {"neat_packing": True, "per_device_train_batch_size": 1, "per_device_eval_batch_size": 1}
        if "validation" in stored.files:  # LLaMA-Factory knows the split by no other name
            keys |= {"eval_dataset": "packline", "eval_strategy": "epoch", "val_size": 0}
        lines = ["# Add these keys to your LLaMA-Factory config. Keep its `template`.", *yaml_lines(keys)]
        if stored.validation not in (None, "validation"):
            lines.append(f"# To evaluate on the {stored.validation} split, name it validation in the recipe.")
        return lines


class LlamaFactory(_Saved):
    """Writes neatly packed rows. Unpacked rows are those of `OneSample`. Where capitals are trained:

    input_ids       a B C d E . . .
    attention_mask  1 1 1 2 2 0 0 0
    labels          - B C - E - - -      (- is -100)
    position_ids    0 1 2 0 1 0 0 0
    """

    stage = "sft"
    packs = True
    spare_slots = 1  # transformers may drop a mask that has no 0

    def for_task(self, task: Task) -> Trainer | None:
        return {"sft": self, "preference": Pairs("dpo"), "reward": Pairs("rm"), "kto": Kto()}.get(task)

    def why_not_to_pack(self, model: ModelFacts, length: int) -> str:
        if model.window and model.window < length:
            return (
                "LLaMA-Factory ignores the model's sliding window in packed rows, except with flash attention"
            )
        if model.takes_images and not model.has_mrope:
            return "LLaMA-Factory can't add its dummy image to this model's packed rows"
        return super().why_not_to_pack(model, length)

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        if not spec.packed:
            return super().columns(spec)
        columns = super().columns(spec) | {"position_ids": ColumnSpec(0)}
        return {name: each._replace(width=_width(spec)) for name, each in columns.items()}

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return {"packing_params": _PACKING} if spec.packed else {}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        if not spec.packed:
            return super().encode(rows, spec)
        grid, labels = Grid(rows.numbers, rows.samples.lengths, _width(spec)), unshifted_labels(rows.samples)
        columns = {"attention_mask": grid.segments(), "labels": labels, "position_ids": grid.positions()}
        padded = grid.pad(self.padding(spec), input_ids=rows.samples.ids, **columns)
        return pa.record_batch(padded | {"packing_params": _packing_params(rows)})

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        if not spec.packed:
            return super().decode(batch, rows, spec)
        grid = Grid(rows.numbers, rows.samples.lengths, _width(spec))
        ids, labels = grid.take(batch, "input_ids"), grid.take(batch, "labels")
        return rows.samples.with_tokens(ids=ids, trained=labels != NO_LOSS)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return (
            {"segment_ids": batch["attention_mask"]}
            if "position_ids" in batch
            else super().marks(batch, counts)
        )


def _width(spec: RowSpec) -> int:
    """The collator pads rows to a multiple of 8, but not their positions."""
    step = math.lcm(8, spec.multiple)
    return (spec.length // step + 1) * step


def _packing_params(rows: Rows) -> pa.StructArray:
    """For a model with M-RoPE, such as Qwen3-VL, the collator makes new positions from these boundaries.

    Samples of 3 and 2 tokens give 0, 3, 5 and `_ENDLESS`. The last part is the padding. It has no end, so
    that it takes in the dummy image that the collator appends to a row of text. Left to place that image
    itself, the collator makes the attention mask longer than the row, which only flash attention survives.
    """
    ends = rows.starts(rows.samples.lengths) + rows.samples.lengths
    edges = np.repeat(rows.firsts, 2)[1:-1]  # before and after the samples of each row
    boundaries = np.insert(ends, edges, np.tile([0, _ENDLESS], len(rows)))
    fields = [
        lists(boundaries, rows.firsts + 2 * np.arange(len(rows) + 1)),
        pa.array(np.full(len(rows), _ENDLESS, np.int32)),
    ]
    return pa.StructArray.from_arrays(fields, fields=list(_PACKING))


class Pairs(_Saved):
    """Writes the columns of `OneSample` for each side of a pair, as in `chosen_input_ids`."""

    for_transformers = False

    def __init__(self, stage: str) -> None:
        self.stage = stage

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return sample_specs(spec, "chosen_") | sample_specs(spec, "rejected_")

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return _MEDIA

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        chosen, dispreferred = (
            sample_columns(side, f"{name}_") for name, side in sides_of(rows.samples).items()
        )
        return pa.record_batch(chosen | dispreferred | dict.fromkeys(_MEDIA, pa.nulls(len(rows))))

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        ids, labels = (
            interleaved(batch, *(f"{side}_{name}" for side in SIDE_NAMES)).flatten().to_numpy()
            for name in ("input_ids", "labels")
        )
        return rows.samples.with_tokens(ids=ids, trained=labels != NO_LOSS)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return {}


class Kto(_Saved):
    """Writes each labelled sample, and for the KL term, its prompt with the reply of the row before."""

    stage = "kto"
    for_transformers = False
    writes_label = True
    trains_all_after_prompt = True

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return sample_specs(spec) | sample_specs(spec, "kl_")

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return {"kto_tags": pa.bool_(), **_MEDIA}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        samples, prompts = rows.samples, prompt_lengths(rows.samples)
        ids = (
            samples.per_sample["kl"]
            if "kl" in samples.per_sample
            else _mismatched(samples, prompts, spec.length)
        )
        mismatched = Samples.of(np.diff(ids.offsets.to_numpy()).astype(np.int64))
        places = np.arange(mismatched.offsets[-1])
        trained = places >= np.repeat(mismatched.offsets[:-1] + prompts, mismatched.lengths)
        mismatched = mismatched.with_tokens(ids=ids.flatten().to_numpy(), trained=trained)
        others = {"kto_tags": samples["label"] > 0} | dict.fromkeys(_MEDIA, pa.nulls(len(rows)))
        return pa.record_batch(sample_columns(samples) | sample_columns(mismatched, "kl_") | others)

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        """The mismatched samples are kept as they are, since the row before may be in another batch."""
        samples = super().decode(batch, rows, spec).with_columns(kl=batch["kl_input_ids"])
        return with_label(samples, batch, "kto_tags")


def _mismatched(samples: Samples, prompts: Ints, length: int) -> pa.ListArray:
    starts = samples.offsets[:-1]
    replies = np.minimum(np.roll(samples.lengths - prompts, 1), length - prompts)
    firsts, sizes = (
        np.column_stack(each).ravel() for each in ([starts, np.roll(starts + prompts, 1)], [prompts, replies])
    )
    return lists(gather(samples.ids, firsts, sizes), offsets_of(prompts + replies))
