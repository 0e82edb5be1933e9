"""The formats of row files, each written and read back without its framework."""

from packline.formats import mds, megatron, mindrecord, olmo, tfrecord
from packline.formats.base import Format
from packline.formats.tables import arrow, dataset_dict, parquet, records
from packline.plugin_registry import Registry, guard_method


def _guarded(file_format: Format, plugin: str) -> Format:
    """`read` and `decode` get no guard, since they raise for a damaged file too."""
    for method in ("room", "write", "how_to_load"):
        guard_method(file_format, method, plugin)
    return file_format


FORMATS: Registry[Format] = Registry(
    "format",
    Format,
    {
        "parquet": parquet.Parquet("lz4"),
        "arrow": arrow.Arrow(),
        "mindrecord": mindrecord.MindRecord(),
        "tfrecord": tfrecord.TFRecord(),
        "megatron": megatron.Megatron(),
        "mds": mds.Mds(),
        "dataset_dict": dataset_dict.DatasetDict(),
        "olmo": olmo.Olmo(),
        "jsonl": records.JsonLines(),
    },
    _guarded,
)
