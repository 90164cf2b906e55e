"""What `torchmatrix init` writes: a first matrix.yaml, and workflows for GitHub Actions."""
