"""File formats, each written and read back without its framework."""

from packline.formats import arrow, mds, megatron, mindrecord, parquet, tfrecord
from packline.formats.base import Format

FORMATS: dict[str, Format] = {
    "parquet": parquet.Parquet("lz4"),
    "arrow": arrow.Arrow(),
    "mindrecord": mindrecord.MindRecord(),
    "tfrecord": tfrecord.TFRecord(),
    "megatron": megatron.Megatron(),
    "mds": mds.Mds(),
}
# By format and `output.compression`.
COMPRESSED_FORMATS: dict[tuple[str, str], Format] = {
    ("parquet", "zstd"): parquet.Parquet("zstd"),
    ("tfrecord", "gzip"): tfrecord.TFRecord(gzipped=True),
}
