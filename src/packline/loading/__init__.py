"""Read an output as batches for a training loop."""
