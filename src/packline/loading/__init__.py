"""From an output to the batches of a training loop."""
