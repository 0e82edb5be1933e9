"""Find each reply in a rendered chat, and turn the replies' places into a loss mask."""
