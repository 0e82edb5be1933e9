"""The `olmo` trainer. OLMo-core packs samples itself, by the boundaries in a file beside the tokens."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.splits import TRAIN
from packline.model.values.arrays import Ints
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import boundaries, per_token, unshifted_labels, values_of
from packline.trainers.training_code import StoredVersion


class Olmo(Trainer):
    """Writes a row for each sample. Where capitals are trained:

    input_ids   a B C
    label_mask  0 1 1
    """

    default_format = "olmo"
    formats = ("olmo",)
    packs = False

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return {"input_ids": ColumnSpec(spec.length, spec.pad_id), "label_mask": ColumnSpec(spec.length)}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        mask = unshifted_labels(rows.samples) != NO_LOSS
        return pa.record_batch(
            {"input_ids": per_token(rows, rows.samples.ids), "label_mask": per_token(rows, mask)}
        )

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        trained = values_of(batch, "label_mask") != 0
        return rows.samples.with_tokens(ids=values_of(batch, "input_ids"), trained=trained)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        labels = np.where(batch["label_mask"], batch["input_ids"], np.int32(NO_LOSS))
        return {"labels": labels, **boundaries(counts["input_ids"][:, None], labels.shape[1])}

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        length = 1 << (spec.length - 1).bit_length()  # OLMo-core packs only to a power of 2
        lines = [
            "from olmo_core.data import NumpyDatasetDType, NumpyPackedFSLDatasetConfig",
            "# The model needs an attention backend that takes document lengths, such as flash_2.",
            *_dataset_config(
                "train",
                "NumpyPackedFSLDatasetConfig",
                TRAIN,
                length,
                "generate_doc_lengths=True,",
                "use_array_if_local=False,  # or OLMo-core cuts a chat at each end token",
            ),
        ]
        if split := stored.validation:
            lines += [
                "import os",
                "from olmo_core.data import NumpyPaddedFSLDatasetConfig",
                "# LMEvaluatorCallbackConfig takes only a padded dataset, which gets that setting from here.",
                "os.environ['OLMO_DATA_PREP_USE_ARRAY_IF_LOCAL'] = 'false'",
                *_dataset_config(
                    "validation",
                    "NumpyPaddedFSLDatasetConfig",
                    split,
                    length,
                    f"metadata=[{{'label': {split!r}}}] * {len(stored.files[split])},",
                ),
            ]
        return lines


def _dataset_config(name: str, config: str, split: str, length: int, *other_lines: str) -> list[str]:
    arguments = [
        f"paths=files({split!r}, 'token_ids'),",
        f"label_mask_paths=files({split!r}, 'labels_mask'),",
        "tokenizer=tokenizer_config,",
        "dtype=NumpyDatasetDType(dtype.__name__),",
        f"sequence_length={length},",
        "work_dir='olmo-cache',",
        *other_lines,
    ]
    return [f"{name} = {config}(", *(f"    {each}" for each in arguments), ")"]
