"""What a Dask worker does with a part of a plan: it runs it in a process of its own, and sends back the folder."""

import dataclasses
import io
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from distributed import get_worker
from pydantic import TypeAdapter

from torchmatrix.environments.platforms import this_platform
from torchmatrix.errors import HarnessError, interrupted
from torchmatrix.execution.cache import own_code
from torchmatrix.plan.selection import Selection

_MAY_HOLD_PATHS = ("model", "backend", "samples", "requirements")


@dataclass(frozen=True)
class Shipment:
    """What all tasks of a run have in common."""

    code: str
    project: bytes
    folder: str  # that the run was started in
    selection: Selection
    plan: str
    baseline: str | None


@dataclass(frozen=True)
class _Order:
    selection: Selection
    cells: list[str]


def code_here() -> str:
    return f"{version('torchmatrix')} ({own_code()[:8]})"


def describe_worker() -> tuple[str, str]:
    return this_platform(), code_here()


def run_cells(shipment: Shipment, cells: list[str]) -> bytes:
    if shipment.code != code_here():
        raise HarnessError(f"A worker has torchmatrix {code_here()}, and not {shipment.code}.")
    with tempfile.TemporaryDirectory(prefix="torchmatrix-", dir=get_worker().local_directory) as name:
        home = Path(name).resolve()
        root, out = home / "files", home / "out"
        with zipfile.ZipFile(io.BytesIO(shipment.project)) as project:
            project.extractall(root)
        (folder := root / shipment.folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
        (home / "plan.json").write_text(shipment.plan, encoding="utf-8")
        (home / "baseline.json").write_text(shipment.baseline or "", encoding="utf-8")
        selection = dataclasses.replace(
            _below(root, shipment.selection),
            out=out,
            plan=home / "plan.json",
            baseline=home / "baseline.json" if shipment.baseline else None,
            history=None,
            no_history=True,
        )
        (home / "order.json").write_bytes(TypeAdapter(_Order).dump_json(_Order(selection, cells)))
        _run_to_its_end(home, folder)
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in (out / "results.json", *out.glob("logs/*")):
                # So that messages and commands name the user's files where the user has them.
                archive.writestr(str(path.relative_to(out)), path.read_bytes().replace(bytes(root), b""))
        return packed.getvalue()


def _below(root: Path, selection: Selection) -> Selection:
    def moved(text: str) -> str:
        return re.sub(r"(?:^|(?<=,)|(?<=^-[er] ))(?=/)", lambda _: str(root), text)

    lists = {name: list(map(moved, getattr(selection, name))) for name in _MAY_HOLD_PATHS}
    config, weights = (
        selection.config and Path(moved(str(selection.config))),
        selection.weights and moved(selection.weights),
    )
    return dataclasses.replace(selection, **lists, config=config, weights=weights)  # type: ignore[arg-type]


def _run_to_its_end(home: Path, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(home / "order.json")]
    with (
        (home / "printed").open("wb") as printed,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=printed) as run,
    ):
        while run.poll() is None and _still_wanted():
            time.sleep(0.1)
    # Leaving that block closed its input, which ends it.
    if run.returncode not in (0, 1, 2, 3) or not (home / "out" / "results.json").exists():
        said = (home / "printed").read_text(encoding="utf-8", errors="replace").strip().removeprefix("torchmatrix: ")
        raise HarnessError(f"On the worker: {said[-2000:] or f'the run ended with code {run.returncode}.'}")


def _still_wanted() -> bool:
    """Dask cannot stop a running task; it only marks it."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")


def _main(order_file: str) -> int:
    from torchmatrix.cli.run import run_matrix

    def stop_with_the_worker() -> None:
        os.read(0, 1)
        interrupted.set()

    threading.Thread(target=stop_with_the_worker, daemon=True).start()
    order = TypeAdapter(_Order).validate_json(Path(order_file).read_bytes())
    return run_matrix(order.selection, None, set(order.cells))


if __name__ == "__main__":
    from torchmatrix.cli.app import guarded

    guarded(lambda: _main(sys.argv[1]))
