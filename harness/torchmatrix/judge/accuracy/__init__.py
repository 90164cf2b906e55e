"""Scores on a data set, and the signal that survives quantization."""
