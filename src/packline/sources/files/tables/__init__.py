"""The formats that have columns."""
