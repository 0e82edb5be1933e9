"""One file for each value of `output.trainer`."""
