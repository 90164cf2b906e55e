"""Prints the cells of `torchmatrix plan`."""

from pathlib import Path

from torchmatrix.cli.console import make_console, make_table
from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.packages import package_name
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.judge.wording import backend_label, counted, versions_label
from torchmatrix.plan.cells import Cell
from torchmatrix.workflows.preview import preview_plan


def show_plan(selection: Selection, save: Path | None = None, platform: str | None = None) -> int:
    console = make_console()
    preview = preview_plan(selection, save, console.print, platform)
    plan, tools, cached = preview.plan, preview.tools, preview.cached
    environments: dict[object, list[Cell]] = {}
    for cell in plan.cells:
        key = cell.lock_keys if cell.lock else (str(cell.problem), versions_label(cell.axes))
        environments.setdefault(key, []).append(cell)
    for cells in environments.values():
        console.print(_heading(cells[0], tools), style="bold", soft_wrap=True)
        table = make_table(console, "Model", "Back end", "State")
        table.show_header = False
        for cell in cells:
            state = "cached" if cell in cached else "to run" if cell.lock and not preview.platform else ""
            if cell.context:
                state += " (context: only if the newer version fails)"
            backend = backend_label(cell.backend.name, cell.options, cell.target.name)
            table.add_row(f"  {cell.model.name}", backend, state)
        console.print(table, "")

    selected = [cell for cell in plan.cells if not cell.context]
    locks = {lock.key: lock for cell in selected if cell.lock for lock in (cell.lock, cell.runtime_lock) if lock}
    summary = (
        f"{counted(len(selected), 'cell')}: {len(cached.intersection(selected))} cached, "
        f"{sum(not cell.lock for cell in selected)} cannot run. {counted(len(locks), 'environment')}: "
        f"{sum(not lock.existing and not tools.store.has(lock) for lock in locks.values())} to build."
    )
    if preview.platform:
        summary = (
            f"{counted(len(selected), 'cell')} for {preview.platform}: "
            f"{sum(not cell.lock for cell in selected)} cannot run. {counted(len(locks), 'environment')}."
        )
    console.print("\n".join([*plan.notes, summary]), soft_wrap=True)
    return preview.exit_code


def _heading(cell: Cell, tools: Toolbox) -> str:
    lock = cell.lock
    if not lock:
        status = "error" if isinstance(cell.problem, HarnessError) else "unavailable"
        return f"{versions_label(cell.axes)}: {status}. {cell.problem}"
    shown = dict.fromkeys([*map(package_name, cell.requirements), *cell.choices, "numpy"])
    packages = versions_label(
        {name: cell.versions[name] for name in shown if name in cell.versions and name != "python"}
    )
    if lock.existing:
        return f"{packages}; Python {lock.python}; {lock.existing.path}, used as it is"
    dated = f"as of {lock.day or 'today'}"
    if lock.platform:
        return "\n  ".join([f"{packages}; Python {minor_of(lock.python)}; {dated}", *lock.notes])
    python = f"Python {lock.python}" + ("" if tools.interpreters.find(lock.python) else " (to obtain)")
    state = "built" if tools.store.has(lock) else "to build"
    return "\n  ".join([f"{packages}; {python}; {dated}; {state}", *lock.notes])
