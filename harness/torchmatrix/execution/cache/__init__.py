"""The cache of results, and all that a result depends on."""
