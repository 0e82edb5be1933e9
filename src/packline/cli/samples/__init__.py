"""The commands that show samples: `init` and `inspect`."""
