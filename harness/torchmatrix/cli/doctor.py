"""`torchmatrix doctor`."""

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from torchmatrix.cli.console import make_console
from torchmatrix.environments.locking import package_name
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.errors import HarnessError, Unavailable, printable
from torchmatrix.execution.machine import describe_machine
from torchmatrix.execution.targets.canary import CANARY, canary_model
from torchmatrix.execution.targets.checkup import check_cell, describe_target
from torchmatrix.execution.targets.sites import Sites
from torchmatrix.plan.backends import Backend, built_in
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.config import BackendEntry
from torchmatrix.plan.matrix import Matrix, select_matrix
from torchmatrix.plan.planner import make_plan
from torchmatrix.plan.selection import Selection
from torchmatrix.plan.targets import Target
from torchmatrix.report.wording import hardware_label, versions_label


def check_machine(selection: Selection) -> int:
    matrix, console = select_matrix(selection), make_console()
    tools = Toolbox(console.print, matrix.settings.indexes)
    backends = {entry.backend.name: entry.backend for entry in matrix.settings.backends}
    backends = backends if selection.backend else built_in() | backends
    unfit = []
    with tempfile.TemporaryDirectory() as scratch:
        sites = Sites(tools, Path(scratch))
        for target in matrix.settings.targets if selection.target else matrix.known_targets:
            try:
                facts = describe_target(target, sites) or {name: describe_machine()[name] for name in ("cpu", "os")}
            except (Unavailable, HarnessError) as problem:
                console.print(_line(False, target.name, str(problem)), soft_wrap=True)
                unfit.append(target)
                continue
            console.print(_line(True, target.name, hardware_label(facts)), soft_wrap=True)
            for line in _backend_lines(_cells(matrix, target, list(backends.values()), tools), sites):
                console.print(Text("    ") + line, soft_wrap=True)
    console.print(f"\nNothing was installed or run. For that: torchmatrix run --model {CANARY} --target NAME")
    return 3 if any(target in unfit for target in matrix.settings.targets) else 0


def _cells(matrix: Matrix, target: Target, backends: list[Backend], tools: Toolbox) -> list[Cell]:
    entries = [BackendEntry.model_construct(backend=backend) for backend in backends]
    narrowed = {"targets": [target], "backends": entries, "exclude": []}
    narrowed |= {} if "torch" in matrix.flagged else {"torch": matrix.settings.torch[-1:]}
    settings = matrix.settings.model_copy(update=narrowed)
    matrix = dataclasses.replace(matrix, settings=settings, models=[canary_model()], context=False)
    return make_plan(matrix, tools, obtain_pythons=False).cells


def _backend_lines(cells: list[Cell], sites: Sites) -> Iterator[Text]:
    refused = [cell.backend.name for cell in cells if cell.backend.refusal(cell.target)]
    for cell in (cell for cell in cells if cell.backend.name not in refused):
        shown = ("torch", package_name(cell.backend.package_for(cell.torch, cell.options) or "torch"))
        name = f"{cell.backend.name} ({versions_label({n: cell.versions[n] for n in shown if n in cell.versions})})"
        try:
            yield _line(True, name, check_cell(cell, sites))
        except (Unavailable, HarnessError) as problem:
            yield _line(False, name, str(problem))
    if refused:
        yield Text(f"∅ not supported on this target: {', '.join(dict.fromkeys(refused))}", "dim")


def _line(works: bool, name: str, text: str) -> Text:
    return Text.assemble(("✓ ", "green") if works else ("✗ ", "red"), (name, "bold"), f": {printable(text)}")
