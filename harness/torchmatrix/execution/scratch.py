"""A folder in the store that lasts for one run."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.core.files import try_lock
from torchmatrix.core.processes import wait_for_lock


@contextlib.contextmanager
def scratch_folder(store_root: Path) -> Iterator[Path]:
    """Makes a folder that lasts for the block, and clears away those of runs that were killed."""
    parent = store_root / "scratch"
    for lock in parent.glob("*.lock"):
        if abandoned := try_lock(lock):
            with abandoned:
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
                lock.unlink(missing_ok=True)
    folder = parent / uuid.uuid4().hex[:8]
    with wait_for_lock(folder.with_suffix(".lock"), "a scratch folder"):
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            folder.with_suffix(".lock").unlink(missing_ok=True)
