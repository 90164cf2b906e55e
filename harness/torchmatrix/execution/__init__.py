"""Scheduling cells, supervising workers and caching results."""
