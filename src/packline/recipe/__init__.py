"""What the user asked for."""

from packline.recipe.model import Recipe

__all__ = ["Recipe"]
