"""Rows to files. A trainer turns rows into named columns, and a format turns columns into bytes.

Neither knows the other. To add one, write its module and add a line to its table.
"""

from packline.records.formats import mindrecord, parquet
from packline.records.formats.base import Format
from packline.records.trainers import generic, yizhao
from packline.records.trainers.base import Trainer

TRAINERS: dict[str, Trainer] = {
    "generic": generic.Generic(),
    "yizhao": yizhao.Yizhao(),
}

FORMATS: dict[str, Format] = {
    "parquet": parquet.Parquet(),
    "mindrecord": mindrecord.MindRecord(),
}
