"""The formats that Hugging Face `datasets` reads."""
