"""What links one run to the next: the baseline, the history, and the merging of runs."""
