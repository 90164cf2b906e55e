"""Decides which cell runs when, and in which slot."""
