"""The algorithms behind deduplication, decontamination, splits and mixing. See docs/curate.md."""
