"""Where an artifact runs: on this machine, under QEMU, or over SSH."""
