"""The commands that work on a finished output."""
