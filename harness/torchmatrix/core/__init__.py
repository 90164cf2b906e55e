"""Records, errors, files and processes: what every other package of the host builds on."""
