"""Compare versions, and find rows in them."""
