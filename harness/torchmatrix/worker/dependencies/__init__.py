"""Watches what a model reads and whom it contacts, for the result cache."""
