"""Releases, interpreters, locks, and the store of built environments."""
