"""What the benchmarks share."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.config.selection import Selection
from torchmatrix.environments.store.store import store_root
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.planner import Plan, make_plan
from torchmatrix.targets.transports import read_matrix

TORCHMATRIX = (sys.executable, "-m", "torchmatrix")
TINY_MODEL = "import torch\ndef build(): return torch.nn.Linear(4, 4)\ndef inputs(): return (torch.randn(2, 4),)\n"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak of its largest process
    cpu_seconds: float  # of all its processes
    printed: str


def cost_of(*command: str | Path, exits: int = 0) -> Cost:
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        printed = output.read().decode(errors="replace")
    if process.returncode != exits:
        sys.exit(f"{command} exited with {process.returncode}:\n{printed[-3000:]}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(seconds, megabytes, usage.ru_utime + usage.ru_stime, printed)


@contextlib.contextmanager
def workplace(*borrowed: str) -> Iterator[Path]:
    """An empty current folder, and a store that has only these parts of the usual one."""
    usual = store_root()
    usual.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=usual) as name, contextlib.chdir(name):
        (store := Path(name, "store")).mkdir()
        for part in borrowed:
            (usual / part).mkdir(exist_ok=True)
            (store / part).symlink_to(usual / part)
        os.environ["TORCHMATRIX_CACHE"] = str(store)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        try:
            yield Path(name)
        finally:
            os.environ["TORCHMATRIX_CACHE"] = str(usual)


def planned() -> tuple[Plan, Toolbox]:
    tools = Toolbox(lambda _: None)
    return make_plan(read_matrix(Selection()), tools, obtain_pythons=True), tools
