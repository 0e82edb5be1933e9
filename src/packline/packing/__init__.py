"""Decide how much of each sample fits a row, which samples share a row, and in what order."""
