"""Freeze a recipe's filters, and check that the libraries for its filters and redaction are installed."""

from packline.curation import redaction
from packline.curation.filters import FILTERS
from packline.errors import about
from packline.recipe import Recipe
from packline.recipe.curate import named_filters
from packline.recipe.settings import folder_of
from packline.runs.manifests import FrozenFilter
from packline.sources.transform import FilterFunction, read_function


def freeze_filters(recipe: Recipe) -> list[FrozenFilter]:
    with about("curate.redact"):
        redaction.libraries(recipe.curate.redact)
    with about("curate.filters"):
        return [_frozen(recipe, *each) for each in named_filters(recipe.curate.filters)]


def _frozen(recipe: Recipe, name: str, given: object) -> FrozenFilter:
    if ":" in name:
        return FrozenFilter(name, function=read_function(FilterFunction, name, folder_of(recipe)))
    settings = FILTERS[name].settings(given)
    return FrozenFilter(name, settings, FILTERS[name].libraries(settings), FILTERS.plugin(name))
