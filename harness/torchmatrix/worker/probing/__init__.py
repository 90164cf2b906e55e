"""What a cell does for a diagnosis: run one part of a model, watch its layers, and say where it failed."""
