"""Runs artifacts away from the environment that exported them: under QEMU, or over SSH."""
