"""How each trainer wants its rows: shift, padding and the boundaries of samples."""

from packline.formats import FORMATS
from packline.trainers import generic, megatron, megatron_bridge, mindformers, trl, yizhao
from packline.trainers.base import Trainer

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


def format_for(trainer: str, format_name: str | None) -> str:
    return format_name or TRAINERS[trainer].default_format


def trainer_in_format(trainer: str, format_name: str | None, *, pairs: bool) -> Trainer:
    """What makes the columns. In a format that holds only tokens, any trainer's rows are stored as those."""
    profile = PAIR_TRAINERS[trainer] if pairs and trainer in PAIR_TRAINERS else TRAINERS[trainer]
    tokens_only = FORMATS[format_for(trainer, format_name)].tokens_only
    return megatron.TokensAlone() if tokens_only and profile.keeps_mask else profile
