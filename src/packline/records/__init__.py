"""Rows to files. A trainer turns rows into named columns, and a format turns columns into bytes.

Neither knows the other. To add one, write its module and add a line to its table.
"""

from packline.records.formats import mds, mindrecord, tables, tfrecord
from packline.records.formats import megatron as megatron_format
from packline.records.formats.base import Format
from packline.records.trainers import generic, megatron, megatron_bridge, mindformers, trl, yizhao
from packline.records.trainers.base import Trainer

TRAINERS: dict[str, Trainer] = {
    "generic": generic.Generic(),
    "trl": trl.Trl(),
    "mindformers": mindformers.MindFormers(),
    "yizhao": yizhao.Yizhao(),
    "megatron": megatron.Megatron(),
    "megatron_bridge": megatron_bridge.MegatronBridge(),
}
# Any other trainer would learn a pair's rejected reply.
PAIR_TRAINERS: dict[str, Trainer] = {"generic": generic.GenericPairs(), "trl": trl.TrlPairs()}

FORMATS: dict[str, Format] = {
    "parquet": tables.Parquet("lz4"),
    "arrow": tables.Arrow(),
    "mindrecord": mindrecord.MindRecord(),
    "tfrecord": tfrecord.TFRecord(),
    "megatron": megatron_format.Megatron(),
    "mds": mds.Mds(),
}
# By format and `output.compression`.
COMPRESSED_FORMATS: dict[tuple[str, str], Format] = {
    ("parquet", "zstd"): tables.Parquet("zstd"),
    ("tfrecord", "gzip"): tfrecord.TFRecord(gzipped=True),
}


def format_for(trainer: str, format_name: str | None) -> str:
    return format_name or TRAINERS[trainer].default_format


def profile_for(trainer: str, format_name: str | None, *, pairs: bool) -> Trainer:
    """What makes the columns. In a format that holds only tokens, any trainer's rows are stored as those."""
    profile = PAIR_TRAINERS[trainer] if pairs and trainer in PAIR_TRAINERS else TRAINERS[trainer]
    tokens_only = FORMATS[format_for(trainer, format_name)].tokens_only
    return megatron.TokensAlone() if tokens_only and profile.keeps_mask else profile
