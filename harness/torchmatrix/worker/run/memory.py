"""How much memory a runtime takes to load an artifact and run it, beyond what importing that runtime took."""

from __future__ import annotations

import contextlib
import gc
import re
import resource
import sys
from pathlib import Path
from typing import Callable

MB = 1_000_000
SMALLEST_MB = 0.1  # a tiny model fits in the heap that the imports left free
_MAPPING = re.compile(r"^[0-9a-f]+-[0-9a-f]+ \S+ \S+ \S+ \d+ *(.*)\n(?:.*\n)*?Rss: +(\d+) kB", re.MULTILINE)


def peak_mb(work: Callable[[], object], folder: Path) -> float:
    """The mapped files in `folder` count. Libraries' code varies with the page cache, and does not."""
    gc.collect()
    code = _library_bytes(folder)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _peak_bytes()
    loaded = work()
    grown = _peak_bytes() - before - (_library_bytes(folder) - code)
    del loaded
    return max(round(grown / MB, 1), SMALLEST_MB)


def _peak_bytes() -> int:
    if sys.platform == "linux":
        found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return 1024 * (int(found[1]) if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _library_bytes(folder: Path) -> int:
    if sys.platform != "linux":
        return 0
    mappings = _MAPPING.findall(Path("/proc/self/smaps").read_text(errors="replace"))
    own = str(folder.resolve())
    return 1024 * sum(int(size) for path, size in mappings if path.startswith("/") and not path.startswith(own))
