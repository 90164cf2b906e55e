"""Eager torch's answers, which an artifact is compared with."""
