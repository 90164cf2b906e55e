"""The commands that work on stored runs, and run no cell: `report`, `accept`, `restore`, and reading the history."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.compare.baseline import comparison_of
from torchmatrix.compare.gate import decide
from torchmatrix.compare.slowdowns import is_worrying
from torchmatrix.config.config_file import (
    DEFAULT_NAMES,
    find_config,
    history_folder,
    load_config,
    name_of,
    project_root,
    with_profile,
)
from torchmatrix.config.selection import Archive, parse_flags
from torchmatrix.config.settings import Settings
from torchmatrix.core.errors import UsageError
from torchmatrix.core.escaping import printable
from torchmatrix.core.files import as_argument, shown
from torchmatrix.execution.progress import Progress
from torchmatrix.history.baseline_file import NAME, NewBaseline, accept, check_acceptable, find_baseline, restore
from torchmatrix.history.merge import merge
from torchmatrix.history.past_runs import History, own_folder, owners
from torchmatrix.history.run_folder import copy_files, files_of, folder_of, hold_out, read_results
from torchmatrix.history.trends import add_history
from torchmatrix.judge.wording import counted, stack_label, subject, tally
from torchmatrix.records.results import MatrixName, Results
from torchmatrix.records.stored import PastRun
from torchmatrix.report.writing import write_report
from torchmatrix.targets.transports import target_types
from torchmatrix.workflows.context import Ending
from torchmatrix.workflows.regressions import compare_with_baseline, suspects_among_neighbours

logger = logging.getLogger(__name__)
_RAN_APART = "the two ran in different shards. Run both versions in one command to time them in turns"


def report_runs(
    folders: Sequence[Path], out: Path | None, baseline: Path | None, archive: Archive, progress: Progress
) -> Ending:
    folders = list(map(folder_of, folders))
    if len(folders) == 1 and (out or folders[0]).is_dir():  # it may be written over what is read next
        hold_out(out or folders[0])
    parts, absent = _read_parts(folders, progress)
    (folder, results), *others = parts.items()
    if others or absent or results.is_a_shard:
        out = out or Path("reports")
        if any(out.resolve() == folder.resolve() for folder in parts):
            raise UsageError(f"{out} is one of the runs to merge, and would be overwritten. Name another --out.")
        hold_out(out)
        results, files = _merged(parts, absent, baseline, archive)
    else:
        out, files = out or folder, {name: folder / name for name in files_of(results)}
        hold_out(out)
        if baseline and not results.is_a_plain_run:
            raise UsageError("An upgrade or a bisection is not compared with a baseline. Drop --baseline.")
        if baseline:
            results.accept_flags = None
        compare_with_baseline(results, comparison_of(results, find_baseline(_named(baseline, results, archive), None)))
    copy_files(files, out)
    write_report(results, out)
    return Ending(results, out, decide(results).exit_code)


def _read_parts(folders: Sequence[Path], progress: Progress) -> tuple[dict[Path, Results], list[str]]:
    """The runs by their folders, and the folders that did not arrive, which must not hide the others."""
    parts: dict[str, tuple[Path, Results]] = {}
    problems = {}
    for folder in folders:
        try:
            results = read_results(folder)
            parts.setdefault(results.id, (folder, results))
        except UsageError as problem:
            problems[str(folder)] = problem
    if not parts:
        raise next(iter(problems.values()))
    within = {name for _, results in parts.values() for name in results.merged if name != results.id}
    for said in map(str, problems.values()):
        progress.announce(printable(said))
    return dict(part for name, part in parts.items() if name not in within), list(problems)


def _merged(
    parts: dict[Path, Results], absent: list[str], named: Path | None, archive: Archive
) -> tuple[Results, dict[str, Path]]:
    results, files = merge(parts, absent)
    results.accept_flags = None if named else archive.as_flags()
    home = _home_of(results, archive)
    settings, folder = home.settings, home.own_folder()
    comparison = comparison_of(results, find_baseline(_named(named, results, archive), folder))
    compare_with_baseline(results, comparison)
    part_of = {cell.id: place for place, part in parts.items() for cell in part.cells}
    for suspect in suspects_among_neighbours(results, comparison, settings.slowdowns):
        ran_apart = part_of[suspect.before.id] != part_of[suspect.after.id]
        if settings.slowdowns.budget and ran_apart and is_worrying(suspect.check):
            suspect.check.reason = _RAN_APART
            results.speed_checks.append(suspect.check)
    add_history(results, History(folder, settings.history_days), [part for part in parts.values() if not part.merged])
    return results, files


def _named(baseline: Path | None, run: Results, archive: Archive) -> Path | None:
    """This run's own part of what --baseline names, which may be a history that several matrices share."""
    if not baseline:
        return None
    return own_folder(baseline, *_matrix_and_root(run, find_config(archive.config)), claim=False)


def past_runs(archive: Archive) -> list[PastRun]:
    """The past runs of the matrix here, oldest first."""
    path = find_config(archive.config)
    settings = with_profile(load_config(path, target_types()), archive.profile, path)
    shared = history_folder(archive.history, settings, path)
    folder = own_folder(shared, name_of(path), project_root(path), claim=False)
    if not folder.is_dir():
        raise UsageError(f"There is no history in {folder}. Run the matrix first, or name its folder with `history`.")
    runs, problems = History(folder, settings.history_days).read()
    for problem in problems:
        logger.warning("%s", problem)
    return runs


def accept_run(folder: Path, run_id: str | None, archive: Archive) -> list[str]:
    """Makes a run the baseline, and returns the lines that say what that did."""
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
    """Refuses another run or history than a report meant. Its command may be used much later, or elsewhere."""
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
    """The history that the matrix's later runs will read."""
    home = _home_of(run, archive, near=[folder_of(folder)])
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


@dataclass(frozen=True)
class Home:
    """The matrix that a stored run was made from, and that matrix's history."""

    settings: Settings
    shared: Path  # the history, which other matrices may use too
    matrix: MatrixName
    root: Path | None  # of the project; None if the matrix is not known to be here

    @property
    def has_history(self) -> bool:
        return any(owner.matrix == self.matrix for owner in owners(self.shared).values())

    def own_folder(self) -> Path:
        return own_folder(self.shared, self.matrix, self.root)


def _home_of(run: Results, archive: Archive, near: Sequence[Path] = ()) -> Home:
    """Finds a run's matrix: by --config, or else from the current folder upwards, and then from those `near`."""
    if archive.config or not run.matrix:
        return _home_at(find_config(archive.config), run, archive)
    starts = [Path.cwd(), *(folder.resolve() for folder in near)]
    roots = dict.fromkeys(root for start in starts for root in (start, *start.parents))
    places = [root / run.matrix.path for root in roots]
    files = [one for place in places for one in (place, place.with_suffix(".yml"))]
    if typed := parse_flags(run.accept_flags or [])[0].config:  # which may lie outside any project
        files += [root / typed for root in roots]
    for file in files:
        if file.is_file() and name_of(file) == run.matrix:
            return _home_at(file, run, archive)
    for place in places:  # a run of flags alone has its history where `init` would write the file
        if place.name in DEFAULT_NAMES and place.parent.is_dir() and name_of(place) == run.matrix:
            home = Home(Settings(), history_folder(archive.history, Settings(), place), run.matrix, project_root(place))
            if home.has_history:
                return home
    return _home_at(find_config(None), run, archive)


def _home_at(file: Path | None, run: Results, archive: Archive) -> Home:
    config = load_config(file, target_types())
    own_profile = next((scope.profile for scope in run.scopes if scope.profile in config.profiles), None)
    settings = with_profile(config, archive.profile or own_profile, file)
    return Home(settings, history_folder(archive.history, settings, file), *_matrix_and_root(run, file))


def _matrix_and_root(run: Results, file: Path | None) -> tuple[MatrixName, Path | None]:
    """A run's matrix, which is this file unless it names another; and this file's project, if it is."""
    matrix = run.matrix or name_of(file)
    return matrix, project_root(file) if matrix == name_of(file) else None
