"""The trainer, the length limit and the packer that a recipe gives, for its model and its kinds of record."""

import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

from packline.model.example import Kind, Task
from packline.packing.overflow import NO_LIMIT, Limit
from packline.packing.strategies import Packer
from packline.runs.run import Run
from packline.tokenizers.models.model_config import ModelFacts
from packline.trainers import TRAINERS, trainer_in_format
from packline.trainers.base import Trainer

if TYPE_CHECKING:  # workers import the stages, and have no use for pydantic
    from packline.recipe import Recipe
    from packline.recipe.settings import PackSettings

log = logging.getLogger("packline")


def pack_settings(run: Run) -> "PackSettings":
    pack = run.recipe.pack
    if pack.has_strategy or not why_not_to_pack(run.recipe, run.job.tokenizer.model, run.has_images):
        return pack
    shuffle = pack.shuffle is not False  # by default, as best_fit would have shuffled
    return pack.model_copy(update={"strategy": "none", "shuffle": shuffle})


def warn_of_mixing(run: Run) -> None:
    pack, reason = run.recipe.pack, why_not_to_pack(run.recipe, run.job.tokenizer.model, run.has_images)
    if reason and not pack.has_strategy:
        log.warning(f"Each row holds one sample, since {reason}. To pack all the same, set pack.strategy.")
    elif reason and pack.strategy != "none":
        log.warning(
            f"pack.strategy is {pack.strategy}, but {reason}. So samples may see each other, or train "
            "wrongly. Remove pack.strategy, unless you know that your kernels are right. If your code uses "
            "packline.Collator(output, model=model), that gives each sample a padded row of its own, which "
            "takes more memory."
        )


def why_not_to_pack(recipe: "Recipe", model: ModelFacts, has_images: bool) -> str:
    trainer = trainer_in_format(recipe.output.trainer, recipe.output.format, recipe.task or "sft")
    return trainer.why_not_to_pack(model.with_images if has_images else model, recipe.pack.length or 0)


def shuffle_seed(run: Run) -> int | None:
    settings = pack_settings(run)
    by_default = settings.strategy == "best_fit" and not TRAINERS[run.recipe.output.trainer].whole_documents
    return settings.seed if (by_default if settings.shuffle is None else settings.shuffle) else None


def packer_for(run: Run, kinds: set[Kind]) -> Packer:
    limit, trainer = limit_for(run.recipe, kinds), trainer_for(run.recipe, kinds)
    capacity = NO_LIMIT if limit.sides_apart or limit.is_untokenized else limit.length
    return Packer(capacity, pack_settings(run).strategy if trainer.packs else "none", limit.label_only)


def task_of(recipe: "Recipe", kinds: Collection[Kind]) -> Task:
    return recipe.task or ("preference" if Kind.PAIR in kinds else "sft")


def trainer_for(recipe: "Recipe", kinds: Collection[Kind]) -> Trainer:
    return trainer_in_format(recipe.output.trainer, recipe.output.format, task_of(recipe, kinds))


def limit_for(recipe: "Recipe", kinds: Collection[Kind]) -> Limit:
    trainer, pack = trainer_for(recipe, kinds), recipe.pack
    if not trainer.tokenized:
        return Limit(pack.length or NO_LIMIT, 0, pack.overflow or "reject", is_untokenized=True)
    if trainer.whole_documents or pack.length is None:
        return Limit(NO_LIMIT, 0, "reject")
    return Limit(
        (pack.length - trainer.spare_slots) // pack.multiple * pack.multiple,
        trainer.label_only_tokens,
        pack.overflow or ("split" if Kind.TEXT in kinds else "reject"),
        sides_apart=Kind.PAIR in kinds and not trainer.packs,
        is_unmasked=trainer.trains_all_after_prompt,
        multiple=pack.multiple,
    )


def warn_of_settings(recipe: "Recipe", kinds: Collection[Kind]) -> None:
    trainer = trainer_for(recipe, kinds)
    if trainer.whole_documents and recipe.pack.length:
        name = recipe.output.trainer
        log.warning(f"The {name} trainer stores whole documents, so pack.length and strategy play no part.")
    if trainer.packs and not trainer.keeps_mask:
        log.warning(
            "The megatron format stores each row as one sequence, so no end token marks where a text is cut "
            "between rows. For whole documents, set output.trainer to megatron."
        )
    if kinds and Kind.TEXT not in kinds and recipe.pack.strategy == "concat" and trainer.packs:
        log.warning("pack.strategy: concat cuts only text between rows. Chats stay whole, as under in_order.")
