"""An interpreter that is used as it is: a vendor's SDK, a container's Python, a source build."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import typed_path
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.index.releases import OLDEST_PYTHON_MINOR

# Valid in Python 2 as well, so that it can be refused by name. A source build may have no metadata, so torch
# and the modules in the arguments are asked themselves.
_PROBE = """
import json, platform, sys
del sys.path[0]
found = {"python": platform.python_version(), "path": sys.path[:]}
for name in ["torch"] + sys.argv[1:]:
    try:
        found[name] = str(__import__(name).__version__)
    except Exception as error:
        found[name + "_error"] = "%s: %s" % (type(error).__name__, error)
print("\\n" + json.dumps(found))
"""


@dataclass(frozen=True)
class Existing:
    path: Path  # not resolved: a virtual environment's Python is a link to one without its packages
    name: str
    variables: Mapping[str, str] = field(default_factory=dict)


def find_interpreter(text: str, folder: Path) -> Path:
    path = Path(os.path.abspath(typed_path(text, folder)))  # noqa: PTH100  # keeps links
    if path.is_dir():
        path = next((p for p in (path / "bin" / "python", path / "bin" / "python3") if p.exists()), path)
    if not path.is_file() or not os.access(path, os.X_OK):
        raise ValueError(f"There is no Python interpreter at {path}. Name the program, or its environment's folder.")
    return path


def default_name(interpreter: Path) -> str:
    prefix = interpreter.parents[1] if interpreter.parent.name == "bin" else interpreter
    return f"{prefix.parent.name}/{prefix.name}" if "venv" in prefix.name else prefix.name or str(interpreter)


def examine(
    existing: Existing, variables: Mapping[str, str], version_from: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """Its Python's version, and its packages. `version_from` names, by package, a module that knows better."""
    try:
        done = run_tool([existing.path, "-c", _PROBE, *version_from.values()], variables)
        found = json.loads(done.stdout.splitlines()[-1])
        python = Version(found["python"].rstrip("+"))
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(f"{existing.path} did not answer as a Python interpreter. Check that it starts.") from None
    if python.release < (3, OLDEST_PYTHON_MINOR):
        raise UsageError(f"{existing.path} is Python {python}. Models run on 3.{OLDEST_PYTHON_MINOR} or later.")
    if "torch" not in found:
        raise UsageError(
            f"{existing.path} cannot import torch ({found['torch_error']}). It is used as it is, so install torch "
            "there, or set the variables that it needs."
        )
    packages: dict[str, str] = {}
    for distribution in distributions(path=found["path"]):
        if "Name" in distribution.metadata:
            packages.setdefault(canonicalize_name(distribution.name), distribution.version)
    try:
        packages["torch"] = str(Version(found["torch"]))
    except InvalidVersion:
        raise UsageError(
            f"The torch of {existing.path} calls itself {found['torch']!r}, which is no version."
        ) from None
    packages |= {package: found[module] for package, module in version_from.items() if module in found}
    return str(python), dict(sorted(packages.items()))
