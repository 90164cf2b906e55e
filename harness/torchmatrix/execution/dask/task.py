"""What a Dask worker does with an order: it unpacks the project, and has a process of its own carry the order out."""

import dataclasses
import io
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from distributed import get_worker
from pydantic import TypeAdapter

from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import HarnessError
from torchmatrix.environments.platforms import this_platform
from torchmatrix.execution.cache.results import own_code
from torchmatrix.execution.dask.orders import FILES, ORDER, REPLY, SELECTION

# At the start, after a comma, or after pip's -e or -r.
_BEFORE_AN_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=,)|(?<=^-[er] ))(?=/)")


@dataclass(frozen=True)
class Project:
    """What all tasks of a run have in common."""

    code: str
    files: bytes  # a zip archive
    folder: str  # that the run was started in
    selection: Selection


def code_here() -> str:
    return f"{version('torchmatrix')} ({own_code()[:8]})"


def describe_worker() -> tuple[str, str]:
    return this_platform(), code_here()


def run_order(project: Project, order: str) -> tuple[str, bytes]:
    """Carries out an order, and returns this worker's address and a Reply as JSON."""
    if project.code != code_here():
        raise HarnessError(f"A worker has torchmatrix {code_here()}, and not {project.code}.")
    with tempfile.TemporaryDirectory(prefix="torchmatrix-", dir=get_worker().local_directory) as name:
        home = Path(name).resolve()
        root = home / FILES
        with zipfile.ZipFile(io.BytesIO(project.files)) as archive:
            archive.extractall(root)
        (folder := root / project.folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
        selection = dataclasses.replace(_below(root, project.selection), out=home / "out")
        (home / SELECTION).write_bytes(TypeAdapter(Selection).dump_json(selection))
        (home / ORDER).write_text(order, encoding="utf-8")
        _run_to_its_end(home, folder)
        # So that messages and commands name the user's files where the user has them.
        return get_worker().address, (home / REPLY).read_bytes().replace(bytes(root), b"")


def _below(root: Path, selection: Selection) -> Selection:
    """The same flags, with each absolute path moved to where the project was unpacked."""

    def moved(text: str) -> str:
        return _BEFORE_AN_ABSOLUTE_PATH.sub(lambda _: str(root), text)

    return dataclasses.replace(
        selection,
        model=list(map(moved, selection.model)),
        backend=list(map(moved, selection.backend)),
        samples=list(map(moved, selection.samples)),
        requirements=list(map(moved, selection.requirements)),
        config=Path(moved(str(selection.config))) if selection.config else None,
        weights=moved(selection.weights) if selection.weights else None,
    )


def _run_to_its_end(home: Path, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", "torchmatrix.execution.dask.orders", str(home)]
    with (
        (home / "printed").open("wb") as printed,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=printed) as run,
    ):
        while run.poll() is None and _still_wanted():
            time.sleep(0.1)
    # Leaving that block closed its input, which ends it.
    if run.returncode:
        said = (home / "printed").read_text(encoding="utf-8", errors="replace").strip()
        raise HarnessError(f"On the worker: {said[-2000:] or f'the run ended with code {run.returncode}.'}")


def _still_wanted() -> bool:
    """Whether the task should go on. Dask cannot stop a running task; it only marks it."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")
