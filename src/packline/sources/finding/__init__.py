"""Find the files that a source's path stands for."""
