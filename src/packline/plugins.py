"""All that a plugin needs to add a schema, a filter, a trainer or a format. docs/plugins.md shows how."""

from packline.curation.filters.base import Filter
from packline.errors import Rejected
from packline.formats.base import Block, Column, FileSpec, Format, Room
from packline.model.example import Example, Image, Message, ToolCall
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.sources.schemas import read_record
from packline.sources.schemas.base import Schema
from packline.trainers.base import NO_LOSS, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import per_sample, per_token, unshifted_labels, values_of

__all__ = [
    "NO_LOSS",
    "Block",
    "Column",
    "ColumnSpec",
    "Example",
    "FileSpec",
    "Filter",
    "Format",
    "Image",
    "Message",
    "Rejected",
    "Room",
    "RowSpec",
    "Rows",
    "Samples",
    "Schema",
    "ToolCall",
    "Trainer",
    "per_sample",
    "per_token",
    "read_record",
    "unshifted_labels",
    "values_of",
]
