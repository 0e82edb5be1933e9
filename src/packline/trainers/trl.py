"""The `trl` trainer. TRL's collators pad the rows, and the model shifts the labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from packline.model.arrays import Ints, gather, offsets_of
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.packing.pairs import prompt_lengths
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import (
    boundaries,
    ids_and_labels,
    lists,
    per_sample,
    per_token,
    unshifted_labels,
    values_of,
)
from packline.trainers.training_code import StoredVersion, trainer_lines

# TRL's default `max_length` would cut the rows, and TRL refuses to run on a CPU without `use_cpu`.
_SETTINGS = ["max_length=None", "use_cpu=not torch.accelerator.is_available()"]


class Trl(Trainer):
    """Writes rows for `SFTTrainer`. Unpacked rows have no `seq_lengths`. Where capitals are trained:

    input_ids    a B C d E
    labels       - B C - E      (- is -100)
    seq_lengths  3 2
    """

    for_transformers = True

    @property
    def for_pairs(self) -> Trainer:
        return TrlPairs()

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        lengths = {"seq_lengths": ColumnSpec(spec.most_samples, per_sample=True)} if spec.packed else {}
        return ids_and_labels(spec) | lengths

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        columns = {
            "input_ids": per_token(rows, rows.samples.ids),
            "labels": per_token(rows, unshifted_labels(rows.samples)),
            "seq_lengths": per_sample(rows, rows.samples.lengths),
        }
        return pa.record_batch({name: columns[name] for name in self.columns(spec)})

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        trained = values_of(batch, "labels") != NO_LOSS
        return rows.samples.with_tokens(ids=values_of(batch, "input_ids"), trained=trained)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return boundaries(batch.get("seq_lengths", counts["input_ids"][:, None]), batch["input_ids"].shape[1])

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.read_by_datasets:
            return []
        settings = [*_SETTINGS, "dataset_kwargs={'skip_prepare_dataset': True}"]
        return [
            "from trl import SFTConfig, SFTTrainer",
            "import torch",
            # TRL's own collator ignores `seq_lengths` before 1.20, and never checks whether the model keeps
            # samples apart.
            *trainer_lines(
                stored, "SFTTrainer", "SFTConfig", settings, packed=spec.packed, collated=spec.packed
            ),
        ]


class TrlPairs(Trainer):
    """Writes pairs for `DPOTrainer`, which trains all that follows the prompt.

    For the sides `a b C D` and `a b E`:

    prompt_ids    a b
    chosen_ids    C D
    rejected_ids  E
    """

    packs = False

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return dict.fromkeys(
            ["prompt_ids", "chosen_ids", "rejected_ids"], ColumnSpec(spec.length, spec.pad_id)
        )

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        samples, prompts = rows.samples, prompt_lengths(rows.samples)
        (chosen, dispreferred), ends = samples.offsets[:-1].reshape(-1, 2).T, samples.offsets[2::2]

        def column(starts: Ints, stops: Ints) -> pa.ListArray:
            return lists(gather(samples.ids, starts, stops - starts), offsets_of(stops - starts))

        return pa.record_batch(
            {
                "prompt_ids": column(chosen, chosen + prompts),
                "chosen_ids": column(chosen + prompts, dispreferred),
                "rejected_ids": column(dispreferred + prompts, ends),
            }
        )

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        columns = [batch[name] for name in ("prompt_ids", "chosen_ids", "prompt_ids", "rejected_ids")]
        by_row = np.arange(4 * len(batch)).reshape(4, -1).T.ravel()
        parts = pa.concat_arrays(columns).take(by_row)
        is_reply = np.arange(len(parts)) % 2 == 1
        trained = np.repeat(is_reply, np.diff(parts.offsets.to_numpy()))
        return rows.samples.with_tokens(ids=parts.flatten().to_numpy(), trained=trained)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return {
            name.replace("_ids", "_mask"): (np.arange(ids.shape[1]) < counts[name][:, None]).astype(np.int32)
            for name, ids in batch.items()
        }

    def trained_tokens(self, samples: Samples) -> int:
        return len(samples.ids) - 2 * int(prompt_lengths(samples).sum())

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.read_by_datasets:
            return []
        return [
            "from trl import DPOConfig, DPOTrainer",
            "import torch",
            "class TokenizedDPOTrainer(DPOTrainer):",
            "    def _prepare_dataset(self, dataset, *args, **kwargs):",
            "        return dataset",
            *trainer_lines(
                stored, "TokenizedDPOTrainer", "DPOConfig", _SETTINGS, packed=False, collated=False
            ),
        ]
