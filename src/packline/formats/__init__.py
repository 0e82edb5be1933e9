"""The formats of row files, each written and read back without its framework."""

from packline.formats import arrow, mds, megatron, mindrecord, parquet, tfrecord
from packline.formats.base import Format
from packline.registry import Registry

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
    },
)
