"""Run a chat template, and learn which forms of message it reads and how it opens and stops a reply."""
