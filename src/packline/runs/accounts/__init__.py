"""Account for every record that a run has read."""
