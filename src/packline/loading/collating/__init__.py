"""Turn stored rows into a transformers model's arguments."""
