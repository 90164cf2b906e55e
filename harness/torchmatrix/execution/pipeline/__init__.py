"""Takes one cell from its request to its outcome."""
