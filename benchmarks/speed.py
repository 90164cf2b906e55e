"""torchmatrix beside nox and pip on the same cells, then its own overheads. See docs/figures.md."""

import json
import os
import shutil
import sys
from pathlib import Path
from statistics import median
from typing import Any

from measuring import TINY_MODEL, TORCHMATRIX, cost_of, planned, workplace
from torchmatrix.core.machine import describe_machine
from torchmatrix.environments.variables import EXECUTABLE_STACK, compute_variables
from torchmatrix.history.run_folder import read_results

BY_HAND = Path(__file__).resolve().with_name("by_hand")
MATRIX = """
torch: [1.11, 1.12]
backends: [torchscript, onnxruntime, openvino]
models: [digits_cnn, unet_small, mobilenet_v2, resnet18]
slowdowns: {budget: 0}
"""
FEW, MANY = 2, 42


def fetch_everything(folder: Path) -> None:
    """Untimed. Both sides get the same Pythons and versions."""
    plan, tools = planned()
    environments: dict[str, dict[str, Any]] = {}
    for cell in plan.cells:
        assert cell.lock, cell.problem
        if cell.lock.key not in environments:
            interpreter, pins = tools.interpreters.obtain(cell.lock.python), list(cell.lock.exact.values())
            with tools.store.use(cell.lock, interpreter):
                where = ("--wheel-dir", folder / "wheels", "--find-links", folder / "wheels")
                cost_of(sys.executable, "-m", "pip", "--python", interpreter.path, "wheel", "--no-deps", *where, *pins)
            variables = compute_variables(1, "cpu") | {"GLIBC_TUNABLES": EXECUTABLE_STACK}
            facts = {"python": str(interpreter.path), "backend": cell.backend.name, "variables": variables}
            environments[cell.lock.key] = facts | {"pins": pins, "models": []}
        environments[cell.lock.key]["models"].append(cell.model.source.file)
    (folder / "environments.json").write_text(json.dumps(environments))
    for made in ("environments", "answers"):
        shutil.rmtree(folder / "store" / made)


def side_by_side() -> None:
    with workplace("downloads", "pythons") as folder:
        Path("matrix.yaml").write_text(MATRIX)
        fetch_everything(folder)
        ours = cost_of(*TORCHMATRIX, "run").seconds
        cells = read_results(Path("reports")).cells
        assert all(cell.status == "pass" for cell in cells)
        own = sum(cell.seconds for cell in cells)
        print(f"torchmatrix, {len(cells)} cells: {ours:.0f} s; the cells' own work, on all cores, is {own:.0f} s")
        print(f"An unchanged rerun: {median(cost_of(*TORCHMATRIX, 'run').seconds for _ in range(5)):.2f} s")
        os.environ["BENCHMARK_FOLDER"] = str(folder)
        theirs = cost_of(sys.executable, "-m", "nox", "-f", BY_HAND / "sessions.py", "--envdir", folder / "nox").seconds
        print(f"nox and pip: {theirs:.0f} s, which is {theirs / ours:.1f} times as long")


def overheads() -> None:
    """A cell that has next to nothing to do is all overhead."""
    with workplace("downloads", "pythons", "environments", "locks"):
        seconds = {}
        for count in (1, FEW, MANY):  # the first builds the environment
            models = [f"tiny_{number}.py" for number in range(count)]
            for name in models:
                Path(name).write_text(TINY_MODEL)
            Path("matrix.yaml").write_text(
                f"{{torch: 1.12, backends: eager, models: {models}, latency_seconds: 0.001}}"
            )
            seconds[count] = cost_of(*TORCHMATRIX, "run", "--no-cache", "--jobs", "1").seconds
        print(f"Each further cell: {(seconds[MANY] - seconds[FEW]) / (MANY - FEW):.3f} s")
        for title, command in (
            ("--help", (*TORCHMATRIX, "--help")),
            ("Importing only its parser's libraries", (sys.executable, "-c", "import cyclopts.help, rich.console")),
        ):
            print(f"{title}: {median(cost_of(*command).seconds for _ in range(9)):.2f} s")


if __name__ == "__main__":
    print(describe_machine())
    overheads()
    side_by_side()
