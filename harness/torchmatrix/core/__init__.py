"""Errors, files, processes and the machine: what every other package of the host builds on."""
