"""Projects that are imported where they lie: their names, and the folders that an editable install would add."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.core.files import read_toml
from torchmatrix.core.run_scope import cached_for_run


def import_folders(root: Path) -> tuple[str, ...]:
    declared: list[Path] = []
    with contextlib.suppress(ValueError, TypeError, AttributeError):  # a broken pyproject.toml need not be the model's
        declared += (root / name for name in _source_folders(read_toml(root / "pyproject.toml").get("tool", {})))
    return tuple(dict.fromkeys(str(folder) for folder in (*declared, root / "src", root) if folder.is_dir()))


def _source_folders(tool: dict[str, Any]) -> Iterator[str]:
    """The source folders, as each build back end is told them."""
    setuptools = tool.get("setuptools", {})
    hatch = tool.get("hatch", {}).get("build", {})
    hatch = hatch | hatch.get("targets", {}).get("wheel", {})
    yield tool.get("uv", {}).get("build-backend", {}).get("module-root", "src")
    yield tool.get("pdm", {}).get("build", {}).get("package-dir", "src")
    yield tool.get("maturin", {}).get("python-source", "src")
    yield setuptools.get("package-dir", {}).get("", "src")
    yield from (package.get("from", "src") for package in tool.get("poetry", {}).get("packages", []))
    yield from (str(Path(package).parent) for package in hatch.get("packages", []))
    yield from hatch.get("sources", [])
    if isinstance(packages := setuptools.get("packages"), dict):
        yield from packages.get("find", {}).get("where", [])


@cached_for_run
def projects_in(folders: tuple[str, ...]) -> dict[str, str]:
    """The name and version of each project among them. A version that only a build would tell is 0.0.0."""
    found: dict[str, str] = {}
    for folder in folders:
        with contextlib.suppress(ValueError):  # a broken pyproject.toml need not be the model's
            table = read_toml(Path(folder, "pyproject.toml"))
            project = table.get("tool", {}).get("poetry", {}) | table.get("project", {})
            found[canonicalize_name(project.get("name", ""), validate=True)] = str(
                Version(project.get("version", "0.0.0"))
            )
    return found
