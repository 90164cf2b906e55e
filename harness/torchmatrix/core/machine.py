"""The hardware that cells run on."""

import contextlib
import os
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from torchmatrix.core.files import GB, digest
from torchmatrix.core.processes import log_command
from torchmatrix.core.records import Outcome
from torchmatrix.core.run_scope import cached_for_run

MEMORY_PER_JOB = 6 * GB
MOST_DEFAULT_JOBS = 4  # timing takes turns anyway
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cached_for_run
def describe_machine() -> dict[str, str]:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        log_command(command)
        cpu, features = subprocess.run(command, capture_output=True, text=True).stdout.strip(), ""
    else:
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").partition("\n\n")[0].splitlines()
        facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        cpu = facts.get("model name") or facts.get("CPU part") or platform.machine()
        # Virtual machines give many CPUs one name; their features decide which kernels run.
        features = str([facts.get(key) for key in ("flags", "Features", "cpu family", "model", "stepping")])
    return {
        "cpu": cpu,
        "cpu_features": digest(features)[:8],
        "cores": str(cores()),
        "os": platform.platform(),
    }


def describe_together(machines: Sequence[Mapping[str, str]]) -> dict[str, str]:
    return {key: " and ".join(dict.fromkeys(one.get(key, "?") for one in machines)) for key in machines[0]}


def hardware_of(outcome: Outcome, threads: int) -> str:
    """Equal where timings can be compared. Updates to the system or to Python leave it so."""
    here = {name: describe_machine()[name] for name in ("cpu", "cpu_features", "cores")}
    there = {name: fact for name, fact in outcome.ran_on.items() if name not in ("os", "python", "driver")}
    return digest(there, threads, None if "host" in there else here)[:8]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_bytes() -> int:
    """The machine's, or the container's where that is less."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text(encoding="utf-8")))
    return min(limits)


def default_jobs(threads: int) -> int:
    return max(1, min(cores() // threads, memory_bytes() // MEMORY_PER_JOB, MOST_DEFAULT_JOBS))


def default_memory_limit() -> int:
    return memory_bytes() * 3 // 4
