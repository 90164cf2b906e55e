"""Finds what caused a change: a package, or an edit to the model."""
