"""Imports a user's Python file by its path."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_file(path: Path, name: str, package: str = "") -> ModuleType:
    """Imports a file under `name`, since its stem may also be the name of a package that it imports."""
    if package:
        importlib.import_module(package)
    spec = importlib.util.spec_from_file_location(f"{package}.{name}" if package else name, path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode misses an edit of equal length made within a second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)
    return module
