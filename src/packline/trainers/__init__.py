"""How each trainer wants its rows: the shift, the padding and the boundaries of samples.

A trainer turns rows into named columns, and a format turns columns into bytes.
"""

from packline.formats import FORMATS
from packline.model.example import Task
from packline.plugin_registry import Registry
from packline.trainers.base import Trainer
from packline.trainers.plugged_in import guarded
from packline.trainers.profiles import (
    axolotl,
    generic,
    llamafactory,
    megatron,
    megatron_bridge,
    messages,
    mindformers,
    olmo,
    swift,
    trl,
    unsloth,
    verl,
    yizhao,
)

TRAINERS: Registry[Trainer] = Registry(
    "trainer",
    Trainer,
    {
        "generic": generic.Generic(),
        "trl": trl.Trl(),
        "llamafactory": llamafactory.LlamaFactory(),
        "axolotl": axolotl.Axolotl(),
        "unsloth": unsloth.Unsloth(),
        "swift": swift.Swift(),
        "verl": verl.Verl(),
        "olmo": olmo.Olmo(),
        "messages": messages.Messages(),
        "mindformers": mindformers.MindFormers(),
        "yizhao": yizhao.Yizhao(),
        "megatron": megatron.Megatron(),
        "megatron_bridge": megatron_bridge.MegatronBridge(),
    },
    guarded,
)


def _for_task(name: str, task: Task | None) -> Trainer:
    return TRAINERS[name].for_task(task or "sft") or TRAINERS[name]


def format_for(trainer: str, format_name: str | None, task: Task | None = None) -> str:
    return format_name or _for_task(trainer, task).default_format


def trainer_in_format(name: str, format_name: str | None, task: Task = "sft") -> Trainer:
    """The trainer that makes the columns. A format that holds only tokens gets just the tokens."""
    trainer = _for_task(name, task)
    tokens_only = FORMATS[format_for(name, format_name, task)].tokens_only
    return megatron.TokensAlone() if tokens_only and trainer.keeps_mask else trainer
