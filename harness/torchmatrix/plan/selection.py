"""The flags that select cells, the same on every command."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

_POSITIVE = Parameter(validator=validators.Number(gt=0))


@Parameter(name="*")
@dataclass(kw_only=True)
class Selection:
    torch: list[str] = field(default_factory=list)
    """torch versions: 1.12, 1.12.0, latest or '>=2.5'. Like each axis flag, it repeats and takes commas."""
    torchvision: list[str] = field(default_factory=list)
    """torchvision versions. By default, the one that goes with torch."""
    python: list[str] = field(default_factory=list)
    """Python versions. By default, the newest that suits neighbouring cells."""
    backend: list[str] = field(default_factory=list)
    """eager, torchscript, onnxruntime, coreml or tvm."""
    model: list[str] = field(default_factory=list)
    """Zoo names, or Python files with build() and inputs()."""
    target: list[str] = field(default_factory=list)
    """Where cells run: cpu."""
    pin: list[str] = field(default_factory=list)
    """NAME==VERSION. Several pins of one package form an axis."""
    config: Path | None = None
    """The matrix file. By default, matrix.yaml in this folder, if there is one."""
    profile: str | None = None
    """A set of overrides under `profiles:` in the matrix file."""
    out: Path = Path("reports")
    """The folder for results.json, index.html and logs. By default, reports."""
    as_of: str | None = None
    """The date for whatever is not pinned: era (the default), today or YYYY-MM-DD."""
    timeout: Annotated[float | None, _POSITIVE] = None
    """Seconds for each cell, installs excluded. By default, 600."""
    jobs: Annotated[int | None, _POSITIVE] = None
    """Cells to prepare at once. Each is timed alone."""
    no_cache: bool = False
    """Run cells even if their result is cached. Environments are still reused."""
    no_context: bool = False
    """Do not also run failing cells on the older version in the matrix file."""
