"""Keywords in, Results out. `torchmatrix/__init__.py` exports the public names."""
