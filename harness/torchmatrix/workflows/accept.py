"""`torchmatrix accept` and `torchmatrix restore`."""

import shlex
from pathlib import Path

from torchmatrix.config.selection import Archive
from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import as_argument, shown
from torchmatrix.history.baseline_file import NAME, NewBaseline, accept, check_acceptable, restore
from torchmatrix.history.run_folder import folder_of, read_results
from torchmatrix.judge.wording import counted, stack_label, subject, tally
from torchmatrix.records.results import Results
from torchmatrix.workflows.run_home import home_of


def accept_run(folder: Path, run_id: str | None, archive: Archive) -> list[str]:
    """Returns the lines that say what accepting it did."""
    run = read_results(folder)
    if run_id is not None:
        _check_as_offered(run, run_id, folder, archive)
    check_acceptable(run)
    new = accept(run, _history_for(run, folder, archive))
    own = [cell for cell in run.cells if not cell.context]
    lines = [f"The run of {run.started:%Y-%m-%d %H:%M} UTC is now the baseline: {tally(own)}."]
    for cell in sorted((cell for cell in own if cell.unexpected), key=lambda cell: cell.required):
        fate = "Still red, under `require:`" if cell.required else "Accepted failure"
        if cell.over_budget:
            fate = "Still red, under `budgets:`"
        lines += [f"  {fate}: {subject(cell)} ({stack_label(cell.axes, cell.environment)}), {cell.status}"]
    if errors := sum(cell.status == "error" for cell in own):
        lines += [f"For {counted(errors, 'cell')} in error, it keeps whatever the old baseline had."]
    if new.not_selected:
        lines += [f"It keeps {counted(new.not_selected, 'cell')} of the old baseline, which that run did not select."]
    if new.dropped:
        lines += [f"It no longer watches {counted(new.dropped, 'cell')} that left the matrix."]
    return [*lines, *_where_kept(new)]


def restore_baseline(file: Path) -> list[str]:
    new = restore(file)
    when = f"{new.results.started:%Y-%m-%d %H:%M} UTC"
    return [f"The baseline of {when} is restored: {tally(new.results.cells)}.", *_where_kept(new)]


def _check_as_offered(run: Results, run_id: str, folder: Path, archive: Archive) -> None:
    """A report's command may be used much later, and in another folder."""
    if run.id != run_id:
        raise UsageError(
            f"{folder} no longer holds run {run_id}, but run {run.id} of {run.started:%Y-%m-%d %H:%M} UTC. "
            "Nothing was accepted. Read that run's report, and use the command in it."
        )
    if archive.history and not archive.history.is_dir():
        raise UsageError(
            f"There is no history in {archive.history}. Use this command in the folder where the run was made, "
            "or correct --history."
        )


def _history_for(run: Results, folder: Path, archive: Archive) -> Path:
    """Never one that the matrix's later runs would not read."""
    home = home_of(run, archive, near=[folder_of(folder)])
    if home.root or home.has_history or (archive.history and not archive.config):
        return home.own_folder()
    why = f"and {archive.config} is another matrix" if archive.config else "which is not in or above this folder"
    raise UsageError(
        f"That run was made from {home.matrix}, {why}. Name its file with --config, or only its history with --history."
    )


def _where_kept(new: NewBaseline) -> list[str]:
    lines = [f"Kept in {shown(new.history / NAME)}."]
    if new.replaced:
        lines += [f"To undo this: {shlex.join(['torchmatrix', 'restore', as_argument(new.replaced)])}"]
    return lines
