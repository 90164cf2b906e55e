"""Reads matrix.yaml and the flags, and checks them before anything is installed."""
