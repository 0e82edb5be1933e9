"""Turn chats and texts into token ids and loss masks.

Start at `encoder`. `templates` runs a chat template, and `masking` finds each reply in the rendered text and
marks its tokens. `fast_path` reuses an earlier rendering wherever that gives the same result.
"""
