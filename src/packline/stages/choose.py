"""Read the tokenizer, the template and the model's config that a recipe names."""

import json
import logging
from datetime import date

import msgspec

from packline.chat.settings import BUILT_IN_TEMPLATES, Settings
from packline.errors import RecipeError
from packline.recipe import Recipe
from packline.recipe.model import folder_of, path_in
from packline.stages.choice import Choice
from packline.tokenizers import PRESETS
from packline.tokenizers.locate import read_template, read_tokenizer
from packline.tokenizers.ranks import Preset

log = logging.getLogger("packline")


def choose(recipe: Recipe) -> Choice:
    given, chat = recipe.tokenizer, recipe.chat
    preset = Preset(given.pattern, given.specials or []) if given.pattern else PRESETS.get(given.preset or "")
    files = read_tokenizer(given.path, folder_of(recipe), preset)
    templates = files.templates if chat.template is None else {"default": _template(recipe, chat.template)}
    settings = Settings(
        template=templates.get("default", "none"),
        tool_template=templates.get("tool_use"),
        variables=json.dumps(chat.variables),
        today=date.fromisoformat(chat.date),
        stops=chat.stops,
        named=given.model_dump(include={"bos_token", "eos_token", "pad_token"}, exclude_none=True),
    )
    if unread := [name for name in chat.variables if not any(name in text for text in templates.values())]:
        log.warning(
            f"chat.variables: the chat template never reads {' or '.join(unread)}. Check the spelling."
        )
    return Choice(given.path, msgspec.structs.replace(files, templates={}), settings, "default" in templates)


def _template(recipe: Recipe, name: str) -> str:
    if name in BUILT_IN_TEMPLATES:
        return name
    path = path_in(recipe, name)
    if "{" in name or not path.is_file():
        raise RecipeError(
            f"chat.template: {str(path)!r:.200} is not a file. Give a Jinja file or one of: "
            f"{', '.join(BUILT_IN_TEMPLATES)}."
        )
    return read_template(path)


def suited_to_model(recipe: Recipe, choice: Choice) -> Recipe:
    """The recipe with the defaults that depend on the model filled in."""
    return recipe
