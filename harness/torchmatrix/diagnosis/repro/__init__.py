"""A script that shows a failure with nothing of ours, and a bug report to file with it."""
