"""What the user asked for."""

from packline.recipe.settings import Recipe

__all__ = ["Recipe"]
