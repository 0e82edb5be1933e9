"""Read the tokenizer, the template and the model's config that a recipe names."""

import json
import logging
from datetime import date

import msgspec

from packline.chat.settings import BUILT_IN_TEMPLATES, Settings
from packline.errors import RecipeError
from packline.media.families import NoFamily, family_of
from packline.recipe import Recipe
from packline.recipe.settings import folder_of, place_in
from packline.runs.setup.tokenizer_check import TokenizerChoice
from packline.tokenizers import PRESETS
from packline.tokenizers.files.folder import ModelFolder, find_model
from packline.tokenizers.files.locate import processors_template, read_template, templates_in, tokenizer_in
from packline.tokenizers.models.model_config import model_in
from packline.tokenizers.tiktoken_ranks import Preset

log = logging.getLogger("packline")


def choose(recipe: Recipe) -> TokenizerChoice | None:
    given, chat = recipe.tokenizer, recipe.chat
    if given is None:
        return None
    preset = Preset(given.pattern, given.specials or []) if given.pattern else PRESETS.get(given.preset or "")
    folder = find_model(given.path, folder_of(recipe), given.revision)
    files = tokenizer_in(folder, preset)
    templates = files.templates if chat.template is None else _templates(recipe, chat.template)
    try:
        family, why_no_images = family_of(folder, recipe.images.given), ""
    except NoFamily as error:
        if recipe.images.given:
            raise RecipeError(f"images: {error}") from None
        family, why_no_images = None, str(error)
    own = processors_template(folder) if family and chat.template is None else None
    settings = Settings(
        template=templates.get("default", "none"),
        tool_template=templates.get("tool_use"),
        variables=json.dumps(chat.variables),
        date=date.fromisoformat(chat.date),
        stops=chat.stops,
        split_turns=chat.split_turns,
        named=given.model_dump(include={"bos_token", "eos_token", "pad_token"}, exclude_none=True),
        images=family,
        image_template=None if own == templates.get("default") else own,
    )
    if unread := [name for name in chat.variables if not any(name in text for text in templates.values())]:
        log.warning(
            f"chat.variables: the chat template never reads {' or '.join(unread)}. Check the spelling."
        )
    files = msgspec.structs.replace(files, templates={}, fast=given.fast)
    return TokenizerChoice(
        given.path, files, settings, "default" in templates, model_in(folder), why_no_images
    )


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
