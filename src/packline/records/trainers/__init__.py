"""How each trainer wants its rows: shift, padding and the boundaries of samples."""
