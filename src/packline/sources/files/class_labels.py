"""`datasets` stores a `ClassLabel` column as numbers, and keeps their names in the table's metadata."""

import json
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from packline.sources.split_names import are_split_names


def with_split_names(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Give each column of splits its names. As numbers, its test records would be trained on."""
    for column, names in _split_columns((batch.schema.metadata or {}).get(b"huggingface", b"")).items():
        number = batch.schema.get_field_index(column)
        if number >= 0 and pa.types.is_integer(batch[number].type):
            codes = pc.index_in(batch[number], pa.array(range(len(names))))  # -1 stands for no label
            batch = batch.set_column(number, column, pa.array(names).take(codes))
    return batch


@lru_cache(maxsize=8)
def _split_columns(metadata: bytes) -> dict[str, list[str]]:
    try:
        features = json.loads(metadata)["info"]["features"].items()
        labels = {name: each.get("names") or [] for name, each in features if type(each) is dict}
        return {name: names for name, names in labels.items() if are_split_names(names)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
