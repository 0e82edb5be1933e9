"""Find the replies in what any Jinja template prints."""
