"""`torchmatrix report`, and reading the history. Neither runs a cell."""

import logging
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.compare.baseline import comparison_of
from torchmatrix.compare.gate import decide
from torchmatrix.compare.slowdowns import is_worrying
from torchmatrix.config.config_file import find_config, history_folder, load_config, name_of, project_root, with_profile
from torchmatrix.config.selection import Archive
from torchmatrix.core.errors import UsageError
from torchmatrix.core.escaping import printable
from torchmatrix.execution.progress import Progress
from torchmatrix.history.baseline_file import find_baseline
from torchmatrix.history.comparing import compare_with_baseline, suspects_among_neighbours
from torchmatrix.history.merge import merge
from torchmatrix.history.ownership import own_folder
from torchmatrix.history.past_runs import History
from torchmatrix.history.run_folder import copy_files, files_of, folder_of, hold_out, read_results
from torchmatrix.history.trends import add_history
from torchmatrix.records.results import Results
from torchmatrix.records.stored import PastRun
from torchmatrix.report.writing import write_report
from torchmatrix.targets.transports import target_types
from torchmatrix.workflows.ending import Ending
from torchmatrix.workflows.run_home import home_of

logger = logging.getLogger(__name__)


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
    """A part that did not arrive must not keep the others from being seen."""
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
    matrix_home = home_of(results, archive)
    settings, folder = matrix_home.settings, matrix_home.own_folder()
    comparison = comparison_of(results, find_baseline(_named(named, results, archive), folder))
    compare_with_baseline(results, comparison)
    home = {cell.id: place for place, part in parts.items() for cell in part.cells}
    for suspect in suspects_among_neighbours(results, comparison, settings.slowdowns):
        if (
            settings.slowdowns.budget
            and home[suspect.before.id] != home[suspect.after.id]
            and is_worrying(suspect.check)
        ):
            suspect.check.reason = (
                "the two ran in different shards. Run both versions in one command to time them in turns"
            )
            results.speed_checks.append(suspect.check)
    add_history(results, History(folder, settings.history_days), [part for part in parts.values() if not part.merged])
    return results, files


def _named(baseline: Path | None, run: Results, archive: Archive) -> Path | None:
    """--baseline may name a history folder that several matrices share."""
    if not baseline:
        return None
    config = find_config(archive.config)
    here = name_of(config)  # a run of format 1 names no matrix, so it is this one's
    return own_folder(
        baseline, run.matrix or here, project_root(config) if run.matrix in (None, here) else None, claim=False
    )


def past_runs(archive: Archive) -> list[PastRun]:
    """Those of the matrix here, oldest first."""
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
