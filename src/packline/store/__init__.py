"""Where results live: the store of intermediate shards, and the output folder."""
