"""Tells one matrix from another, by what survives edits, profiles, clones and other machines."""

import contextlib
import re
import subprocess
from pathlib import Path

from torchmatrix.core.files import read_toml
from torchmatrix.core.processes import log_command
from torchmatrix.records.results import MatrixName


def project_root(config: Path | None) -> Path:
    folder = config.absolute().parent.resolve() if config else Path.cwd()
    marked = (one for one in (folder, *folder.parents) if _declared_name(one) or (one / ".git").exists())
    return next(marked, folder)


def name_of(config: Path | None) -> MatrixName:
    """Without a file, it is the matrix.yaml that `init` would write here."""
    root, file = project_root(config), (config or Path("matrix.yaml")).absolute()
    path = (file.parent.resolve() / file.name).relative_to(root).as_posix()
    project = _declared_name(root) or _repository_name(root) or root.name
    return MatrixName(project=project, path=re.sub(r"\.yml$", ".yaml", path))


def _declared_name(folder: Path) -> str | None:
    with contextlib.suppress(ValueError, OSError, AttributeError):
        table = read_toml(folder / "pyproject.toml")
        name = table.get("project", {}).get("name") or table.get("tool", {}).get("poetry", {}).get("name")
        return str(name) if name else None
    return None


def _repository_name(root: Path) -> str | None:
    """A clone may lie in a folder of any name. A fork keeps the last part of its address."""
    with contextlib.suppress(OSError):
        if (root / ".git").exists():
            # Named as a file, since git ignores the repository of another user, as in many CI containers.
            source = ["--file", ".git/config"] if (root / ".git").is_dir() else ["--local"]
            command = ["git", "config", *source, "--get", "remote.origin.url"]
            log_command(command)
            address = subprocess.run(command, cwd=root, capture_output=True, text=True, errors="replace").stdout
            return re.split("[/:]", address.strip().rstrip("/").removesuffix(".git").rstrip("/"))[-1] or None
    return None
