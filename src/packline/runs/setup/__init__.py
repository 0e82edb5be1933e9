"""What a run checks and freezes before its first stage: input files, evaluation sets and the tokenizer."""
