"""Runs a repro script as `python SCRIPT` would, and words its exception as a cell's is worded."""

import runpy
import sys
from pathlib import Path

from .protocol.stages import describe


def main(script: str, report: str) -> None:
    for name in [name for name in sys.modules if name.startswith(str(__package__))]:
        del sys.modules[name]  # the script must do without them
    sys.argv[:] = [script]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        Path(report).write_text(describe(error), encoding="utf-8", errors="replace")
        raise
