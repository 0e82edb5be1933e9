"""Say why a trainer can't do a task, or can't work with a format or with `pack.multiple`."""

from packline.formats import FORMATS
from packline.formats.base import Format
from packline.formats.tables.records import RecordFormat
from packline.model.example import Task
from packline.trainers import TRAINERS, format_for, trainer_in_format
from packline.trainers.base import RowSpec, Trainer

_ANY_ROWS = RowSpec(length=2, packed=True, pad_id=0, most_samples=1)


def trainers_for(task: Task) -> str:
    *others, last = (name for name, each in TRAINERS.built_in.items() if each.for_task(task))
    return f"{', '.join(others)} or {last}"


def why_unfit(name: str, format_name: str | None, task: Task, multiple: int = 1) -> str | None:
    """The problem with its remedy, or None."""
    if (trainer := TRAINERS[name].for_task(task)) is None:
        return f"the {name} trainer can't do task: {task}. Set output.trainer to {trainers_for(task)}"
    format_name = format_for(name, format_name, task)
    subject = f"the {name} trainer" + ("" if task == "sft" else f", with task: {task},")
    if not _can_load(name, trainer, format_name, FORMATS[format_name]):
        fitting = [key for key, each in FORMATS.built_in.items() if _can_load(name, trainer, key, each)]
        remedy = f"Remove output.format, or set it to {' or '.join(fitting)}"
        return f"{subject} can't use {format_name} files. {remedy}"
    trainer, dtypes = trainer_in_format(name, format_name, task), FORMATS[format_name].dtypes
    for column, spec in trainer.columns(_ANY_ROWS).items():
        if spec.dtype not in dtypes:
            return (
                f"the {name} trainer's column {column} is {spec.dtype}, and {format_name} files hold "
                f"only {', '.join(dtypes)}. Choose another format"
            )
    if multiple > 1 and not (trainer.tokenized and trainer.keeps_mask and (trainer.packs or task == "sft")):
        return f"{subject} has no way to leave padding out of the loss in these files. Remove pack.multiple"
    return None


def _can_load(name: str, trainer: Trainer, format_name: str, file_format: Format) -> bool:
    if (trainer.formats and format_name not in trainer.formats) or file_format.only_for not in (None, name):
        return False
    return not isinstance(file_format, RecordFormat) if trainer.tokenized else bool(file_format.for_records)
