"""What makes records duplicates, leaks, members of a split or part of a mix. See docs/curate.md."""
