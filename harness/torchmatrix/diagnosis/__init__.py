"""Which release, which package, which line, and the way out. Every claim rests on trials: cells run for a purpose."""
