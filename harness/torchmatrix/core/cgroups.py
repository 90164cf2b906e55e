"""The limits that a container or a service manager puts on this process."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

MOUNTS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for folder in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # `max` stands for no limit
                yield int(_read(folder / name))


def cpu_limits() -> Iterator[float]:
    """In cores' worth of time."""
    for folder in _groups("cpu"):
        with contextlib.suppress(OSError, ValueError):
            quota, period = _read(folder / "cpu.max").split()
            yield int(quota) / int(period)
        with contextlib.suppress(OSError, ValueError):
            if (microseconds := int(_read(folder / "cpu.cfs_quota_us"))) > 0:
                yield microseconds / int(_read(folder / "cpu.cfs_period_us"))


def _groups(controller: str) -> Iterator[Path]:
    """Ours and those above it, in cgroup v2 and v1. A container may see its own group as the root."""
    for line in _read(MEMBERSHIP).splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for one in (group, *group.parents):
                yield MOUNTS / controllers / one


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
