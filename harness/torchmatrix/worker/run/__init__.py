"""The runner: it loads an artifact, makes its calls and times them. It needs no torch."""
