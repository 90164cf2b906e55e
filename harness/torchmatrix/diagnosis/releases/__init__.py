"""Searches along a package's releases."""
