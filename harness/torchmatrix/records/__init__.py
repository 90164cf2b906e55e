"""The types that a run's results are made of, and their stored format."""
