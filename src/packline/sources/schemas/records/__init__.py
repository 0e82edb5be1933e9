"""Read a whole record, in each of its usual shapes."""
