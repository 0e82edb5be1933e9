"""JSON Lines, JSON arrays, and documents that wrap their records."""
