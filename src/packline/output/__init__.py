"""The output folder: its versions and tags, how a version is published, and how it is read back."""
