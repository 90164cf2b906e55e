"""Arguments in, text out."""

import sys

if sys.platform == "win32":
    print("torchmatrix runs on Linux and macOS. On Windows, use WSL.", file=sys.stderr)
    sys.exit(2)
