"""File formats, each written and read back without its framework."""
