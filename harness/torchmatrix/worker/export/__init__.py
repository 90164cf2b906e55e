"""Makes a cell's artifact: from a model by its recipe, or from a file."""
