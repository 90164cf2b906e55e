"""Runs cells, on this machine or on a Dask cluster, and caches their results."""
