"""Which part of an array, or of an embedding table, each device holds."""
