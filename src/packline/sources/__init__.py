"""Turn users' files into examples.

`listing` finds a source's files, and `files` reads each file as chunks of records. `reading` turns a chunk
into examples. Most records take the `fast_path`, and the rest go one by one through `rules` and `schemas`.
"""
