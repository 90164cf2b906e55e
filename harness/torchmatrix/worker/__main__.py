"""Runs the module named first. Loads this folder as a package without putting it, or the host, on sys.path."""

import importlib.util
import sys
from pathlib import Path

PACKAGE = "torchmatrix_worker"

if __name__ == "__main__":
    del sys.path[0]
    spec = importlib.util.spec_from_file_location(PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.{sys.argv[1]}").main(*sys.argv[2:])
