"""From what the workers saw to verdicts, signatures and changes."""
