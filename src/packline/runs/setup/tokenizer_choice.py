"""Read the tokenizer, the template and the model's config that a recipe names."""

import json
import logging
from datetime import date
from typing import Any

import msgspec

from packline.chat.settings import BUILT_IN_TEMPLATES, Settings
from packline.errors import RecipeError
from packline.recipe import Recipe
from packline.recipe.settings import folder_of, place_in
from packline.runs.setup.tokenizer_check import TokenizerChoice
from packline.tokenizers import PRESETS
from packline.tokenizers.folder import ModelFolder, find_model
from packline.tokenizers.locate import read_template, templates_in, tokenizer_in
from packline.tokenizers.model_config import ModelFacts, model_in
from packline.tokenizers.tiktoken_ranks import Preset
from packline.trainers import trainer_in_format

log = logging.getLogger("packline")


def choose(recipe: Recipe) -> TokenizerChoice | None:
    given, chat = recipe.tokenizer, recipe.chat
    if given is None:
        return None
    preset = Preset(given.pattern, given.specials or []) if given.pattern else PRESETS.get(given.preset or "")
    folder = find_model(given.path, folder_of(recipe), given.revision)
    files = tokenizer_in(folder, preset)
    templates = files.templates if chat.template is None else _templates(recipe, chat.template)
    settings = Settings(
        template=templates.get("default", "none"),
        tool_template=templates.get("tool_use"),
        variables=json.dumps(chat.variables),
        date=date.fromisoformat(chat.date),
        stops=chat.stops,
        split_turns=chat.split_turns,
        named=given.model_dump(include={"bos_token", "eos_token", "pad_token"}, exclude_none=True),
    )
    if unread := [name for name in chat.variables if not any(name in text for text in templates.values())]:
        log.warning(
            f"chat.variables: the chat template never reads {' or '.join(unread)}. Check the spelling."
        )
    files = msgspec.structs.replace(files, templates={})
    return TokenizerChoice(given.path, files, settings, "default" in templates, model_in(folder))


def _templates(recipe: Recipe, name: str) -> dict[str, str]:
    """The templates that `chat.template` names: a built-in one, a Jinja file, or those of a model folder."""
    if name in BUILT_IN_TEMPLATES:
        return {"default": name}
    place = place_in(recipe, name)
    if "{" not in name:  # otherwise the value is a template's text, and may be too long for a path
        if place.state():
            return {"default": read_template(place)}
        if "default" in (templates := templates_in(ModelFolder(place, place.name))):
            return templates
    raise RecipeError(
        f"chat.template: {str(place)!r:.200} is not a file, or a model folder with a template. "
        f"Give a Jinja file or one of: {', '.join(BUILT_IN_TEMPLATES)}."
    )


def suited_to_model(recipe: Recipe, model: ModelFacts) -> Recipe:
    """The recipe with the defaults that depend on the model filled in."""
    pack, reason = recipe.pack, why_not_to_pack(recipe, model)
    changes: dict[str, Any] = {"strategy": pack.strategy}
    if reason and not pack.has_strategy:
        log.warning(f"Each row holds one sample, since {reason}. To pack all the same, set pack.strategy.")
        changes = {"strategy": "none", "shuffle": True}  # as best_fit would have shuffled
    elif reason and pack.strategy != "none":
        log.warning(
            f"pack.strategy is {pack.strategy}, but {reason}. So samples may see each other, or train "
            "wrongly. Remove pack.strategy, unless you know that your kernels are right. If your code uses "
            "packline.Collator(output, model=model), that gives each sample a padded row of its own, which "
            "takes more memory."
        )
    return recipe.model_copy(update={"pack": pack.model_copy(update=changes)})


def why_not_to_pack(recipe: Recipe, model: ModelFacts) -> str:
    trainer = trainer_in_format(recipe.output.trainer, recipe.output.format, recipe.task or "sft")
    return trainer.why_not_to_pack(model, recipe.pack.length or 0)
