"""Helpers for arrays, strings, JSON and YAML, which know nothing of chats."""
