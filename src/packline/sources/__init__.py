"""Users' files to examples: which files there are, their lines, and what a line holds."""
