"""A compatibility matrix for PyTorch models and the back ends they ship through."""
