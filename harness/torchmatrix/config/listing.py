"""The torch and Python combinations in a matrix file, for `nox -l`. Needs only PyYAML."""

from pathlib import Path

from torchmatrix.config.document import read_document
from torchmatrix.config.lists import split_commas
from torchmatrix.core.errors import UsageError


def combinations(path: Path) -> dict[str, list[str]]:
    """Each combination's name, and the flags that select it."""
    try:
        data = read_document(path).data
    except UsageError:
        return {}  # a run reports it; the other sessions must still work
    return {
        f"torch-{torch}" + (f"-python-{python}" if python else ""): [
            *("--torch", torch),
            *(("--python", python) if python else ()),
        ]
        for torch in _versions(data.get("torch")) or ["latest"]
        for python in _versions(data.get("python")) or [""]
    }


def _versions(value: object) -> list[str]:
    if isinstance(value, dict):
        return _versions(value.get("version") or value.get("path"))
    if isinstance(value, list):
        return [version for item in value for version in _versions(item)]
    return split_commas(value) if isinstance(value, str) else []
