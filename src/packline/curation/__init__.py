"""Filters, redaction, and the algorithms that find duplicates, leaks and splits."""
