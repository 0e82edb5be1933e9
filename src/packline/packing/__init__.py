"""Decide which samples share a row, and in what order. Only lengths matter here."""
