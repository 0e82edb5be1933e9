"""How each trainer wants its rows: the shift, the padding and the boundaries of samples.

A trainer turns rows into named columns, and a format turns columns into bytes. Neither knows the other.
"""

from packline.formats import FORMATS
from packline.plugin_registry import Registry
from packline.trainers import generic, megatron, megatron_bridge, mindformers, trl, yizhao
from packline.trainers.base import Trainer
from packline.trainers.plugged_in import guarded

TRAINERS: Registry[Trainer] = Registry(
    "trainer",
    Trainer,
    {
        "generic": generic.Generic(),
        "trl": trl.Trl(),
        "mindformers": mindformers.MindFormers(),
        "yizhao": yizhao.Yizhao(),
        "megatron": megatron.Megatron(),
        "megatron_bridge": megatron_bridge.MegatronBridge(),
    },
    guarded,
)


def format_for(trainer: str, format_name: str | None) -> str:
    return format_name or TRAINERS[trainer].default_format


def trainer_in_format(name: str, format_name: str | None, *, pairs: bool) -> Trainer:
    """The trainer that makes the columns. A format that holds only tokens gets just the tokens."""
    trainer = (pairs and TRAINERS[name].for_pairs) or TRAINERS[name]
    tokens_only = FORMATS[format_for(name, format_name)].tokens_only
    return megatron.TokensAlone() if tokens_only and trainer.keeps_mask else trainer
