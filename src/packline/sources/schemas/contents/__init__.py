"""Read what is inside a chat."""
