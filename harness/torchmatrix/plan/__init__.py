"""matrix.yaml and flags become a list of cells."""
