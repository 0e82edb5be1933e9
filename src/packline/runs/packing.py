"""The recipe's `pack`, with the defaults that depend on the model and on whether the records have images."""

import logging

from packline.recipe import Recipe
from packline.recipe.settings import PackSettings
from packline.runs.run import Run
from packline.tokenizers.model_config import ModelFacts
from packline.trainers import trainer_in_format

log = logging.getLogger("packline")


def pack_settings(run: Run) -> PackSettings:
    pack = run.recipe.pack
    if pack.has_strategy or not why_not_to_pack(run.recipe, run.job.tokenizer.model, run.has_images):
        return pack
    return pack.model_copy(update={"strategy": "none", "shuffle": True})  # as best_fit would have shuffled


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


def why_not_to_pack(recipe: Recipe, model: ModelFacts, has_images: bool) -> str:
    trainer = trainer_in_format(recipe.output.trainer, recipe.output.format, recipe.task or "sft")
    return trainer.why_not_to_pack(model.with_images if has_images else model, recipe.pack.length or 0)
