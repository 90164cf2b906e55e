"""Judges one cell's outputs against its reference."""
