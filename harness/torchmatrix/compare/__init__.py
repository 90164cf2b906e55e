"""Compares two cells, and weighs what differs: pairing, the Delta, speed, and each command's policy."""
