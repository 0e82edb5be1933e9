"""The store, which holds the shards that one stage makes and the next one reads."""
