"""Resolves a stack to a lock, and installs nothing."""
