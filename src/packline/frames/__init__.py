"""Spark DataFrames: to shards, to a stream of rows, and into a fixed order for the pipeline."""
