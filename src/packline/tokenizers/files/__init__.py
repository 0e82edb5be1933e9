"""Find a model's files, and read its tokenizer from them."""
