"""The recipe: the settings that a user gives for a run."""

from packline.recipe.settings import Recipe

__all__ = ["Recipe"]
