"""Starts worker processes, and holds them to their limits."""
