"""Whether a planned cell has all that it needs here, found without installing anything."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from torchmatrix.errors import Unavailable
from torchmatrix.execution.targets.programs import missing
from torchmatrix.execution.targets.sites import Sites
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.targets import Target
from torchmatrix.processes import run_tool

_NO_GPU = "There is no NVIDIA GPU with a working driver. If one is fitted, on Ubuntu: sudo ubuntu-drivers install"


def describe_target(target: Target, sites: Sites) -> dict[str, str]:
    """Raises Unavailable or HarnessError, with the remedy."""
    if target.elsewhere:
        sites[target].platform()
        return sites[target].describe()
    return local_gpu() if target.kind == "cuda" else {}


def local_gpu() -> dict[str, str]:
    with contextlib.suppress(OSError):
        done = run_tool(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], os.environ)
        if done.returncode == 0 and done.stdout.strip():
            gpu, _, driver = done.stdout.splitlines()[0].rpartition(", ")
            return {"gpu": gpu, "driver": driver}
    if Path("/etc/nv_tegra_release").exists():  # an older Jetson has no nvidia-smi
        return {"gpu": "Jetson"}
    raise Unavailable(_NO_GPU)


def check_cell(cell: Cell, sites: Sites) -> str:
    """What it would do. Raises Unavailable or HarnessError, with the remedy, if it could not."""
    if cell.problem:
        raise cell.problem
    backend, target = cell.backend, cell.target
    if target.elsewhere:
        sites.hardware(cell)
        if target.python:
            return f"has all that it needs, if {target.python} has its runtime"
        next(sites[target].runtimes(cell))
    elif backend.needs_gpu:
        try:
            local_gpu()
        except Unavailable:
            return "exports only, since there is no GPU"
    elif backend.targets == ["mac"] and sys.platform != "darwin":
        return "converts only; to run it, use a Mac: --target ssh://USER@MAC"
    elif backend.compiles and not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
        raise missing("It needs a C++ compiler", "g++")
    return "has all that it needs"
