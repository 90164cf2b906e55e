"""Reads conda's environment.yml."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.core.files import shown
from torchmatrix.modelfiles.locks.project_lock import Locked, ProjectLock, from_requirement, pythons_in

_CONDA_NAMES = {"pytorch": "torch", "pytorch-cpu": "torch", "pytorch-gpu": "torch"}


def read_conda_environment(path: Path, read_included: Callable[[Path], Iterable[str]]) -> ProjectLock:
    """Reads it, and installs only its pip section. On an index, a conda package's name may be a stranger's."""
    try:
        listed = yaml.safe_load(path.read_bytes())["dependencies"] or []
        from_pip = [str(line) for item in listed if isinstance(item, dict) for line in item.get("pip") or ()]
        from_conda = list(filter(None, (_from_conda(str(item)) for item in listed if not isinstance(item, dict))))
    except (yaml.YAMLError, LookupError, TypeError):
        raise ValueError(f"{shown(path)} is not a conda environment file in valid YAML.") from None
    included = (re.fullmatch(r"(?:-r|--requirement)[ =]*(?:file:)?(.+)", line) for line in list(from_pip))
    from_pip += [line for file in included if file for line in read_included(path.parent / file[1])]
    requirements = [Requirement(line) for line in from_pip if re.match(r"\w[\w.\[\],-]*\s*($|[<>=!~;@])", line)]
    by_pip = list(map(from_requirement, requirements))
    entries = [*by_pip, *(entry for entry in from_conda if entry.name not in {"python", *(e.name for e in by_pip)})]
    pythons = pythons_in(next((entry.specifier for entry in from_conda if entry.name == "python"), ""))
    usual = pythons[0] if len(pythons) == 1 else None
    return ProjectLock(shown(path), tuple(entries), pythons, usual, direct=tuple(map(str, requirements)))


def _from_conda(line: str) -> Locked | None:
    """Reads one conda package. `numpy=1.22` is any 1.22.x, and `numpy=1.22.0=py39_0` names a build too."""
    parts = re.match(r"(?:[\w/-]+::)?(\w[\w.-]*)\s*(?:(=?=?)\s*(\d+(?:\.\d+)*)(\.?\*)?(?![\w.])|([<>!].*))?", line)
    if not parts:
        return None
    name, operator, version, star, bounds = parts.groups("")
    is_a_line = star or (operator == "=" and version.count(".") < 2)
    specifier = f"=={version}{'.*' if is_a_line else ''}" if version else ""
    if re.fullmatch(r"([<>!]=?\s*[\d.]+,?\s*)+", bounds):
        specifier = bounds
    return Locked(_CONDA_NAMES.get(name, canonicalize_name(name)), specifier, is_optional=True)
