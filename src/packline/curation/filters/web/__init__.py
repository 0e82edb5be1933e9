"""The published rules for web pages."""
