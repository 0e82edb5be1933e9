"""Export a Spark DataFrame to shards, stream its rows, or put it in a fixed order for the pipeline."""
