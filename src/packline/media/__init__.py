"""Images: where their files are, what their headers say, and how each model turns one into tokens."""
