"""`torchmatrix bisect`."""

from collections.abc import Sequence

from packaging.version import Version

from torchmatrix.compare.changes import find_changes
from torchmatrix.compare.slowdowns import Suspect, speed_changes
from torchmatrix.config.matrix import Matrix, parse_version_of
from torchmatrix.config.selection import Selection
from torchmatrix.config.values import parse_axis
from torchmatrix.core.errors import UsageError, for_flag
from torchmatrix.core.versions import VersionSpec
from torchmatrix.diagnosis.releases.bisection import Bisector, SlowdownBisector, releases_between
from torchmatrix.execution.progress import Progress
from torchmatrix.history.run_folder import clear_report
from torchmatrix.plan.choices import one_release
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.variants import Variants, plan_around
from torchmatrix.targets.transports import read_matrix
from torchmatrix.workflows.context import Context, Ending, open_context


def bisect_releases(
    name: str, start: str, goal: str, selection: Selection, progress: Progress, *, match: str | None, slower: bool
) -> Ending:
    selection.refuse_nightly_flags("bisect")
    package, ends = _parse_arguments(name, start, goal, match, slower)
    matrix = read_matrix(selection)
    if package in matrix.flagged:
        raise UsageError(f"{package} is being bisected, so no other flag can choose it. Drop that flag.")
    with open_context(matrix, selection, progress) as context:
        plan, searches = _plan_searches(context, matrix, package, ends, match)
        clear_report(context.out)
        suspects = _run_searches(context, searches, slower)
    cells = [result for search in searches for result in search.results.values()]
    not_run = [cell.id for search in searches for cell in search.not_run] if context.interrupted else []
    results = context.results(plan, cells, find_changes(cells) + speed_changes(suspects), not_run)
    results.speed_checks = [suspect.check for suspect in suspects]
    results.bisections = [search.bisection for search in searches]
    about_our_own_pin = {note for note in plan.notes if package in note}
    results.notes = [note for note in results.notes if note not in about_our_own_pin]
    return context.finish(results)


def _parse_arguments(
    name: str, start: str, goal: str, match: str | None, slower: bool
) -> tuple[str, list[VersionSpec]]:
    with for_flag("bisect"):
        package = parse_axis(name)
    with for_flag("--from"):
        first = parse_version_of(package, start)
    with for_flag("--to"):
        last = parse_version_of(package, goal)
    if match is not None and not match.strip():
        raise UsageError("--match is empty. Give some words of the failure's message, or leave it out.")
    if match and slower:
        raise UsageError("--match follows a failure, and --slower a slowdown. Drop one.")
    return package, [first, last]


def _plan_searches(
    context: Context, matrix: Matrix, package: str, ends: Sequence[VersionSpec], match: str | None
) -> tuple[Plan, list[Bisector]]:
    """One search for each selected cell that has the package."""
    tools = context.tools.for_project(matrix.lock_with(package))
    start, goal = (one_release(package, spec, matrix.settings.as_of, tools) for spec in ends)
    if Version(start) == Version(goal):
        raise UsageError(f"--from and --to are both {package} {start}. For its first patch, write it in full.")
    older, newer = sorted((start, goal), key=Version)
    releases, unusable = releases_between(package, older, newer, tools)
    plan = plan_around(matrix, {package: older}, context.tools)
    axes = {cell: axis for cell in plan.cells if (axis := cell.axis_for(package)) and axis in cell.choices}
    bases = list(axes)
    if not bases:
        raise UsageError(f"No selected environment contains {package}. Select a back end or model that needs it.")
    variants = Variants(context.tools, matrix.settings.as_of, firm=matrix.flagged)
    bases = variants.lock_to_suit(bases, {package: newer})
    return plan, [
        Bisector(context.trials, variants, base, axis, releases, unusable, match, towards_older=goal == older)
        for base, axis in zip(bases, axes.values(), strict=True)
    ]


def _run_searches(context: Context, searches: Sequence[Bisector], slower: bool) -> list[Suspect]:
    """Runs each search, and returns the pairs that were timed."""
    slowdown_searches = list(map(SlowdownBisector, searches))
    unfinished = list(searches)
    with context.until_interrupted():
        for search, slowdown_search in zip(searches, slowdown_searches, strict=True):
            if slower:
                search.try_ends()
            else:
                search.run()
            if slower or not (search.match or search.bisection.after):
                slowdown_search.run(asked=slower)
            del unfinished[0]
    for search in unfinished:
        search.note_interruption()
    return [suspect for slowdown_search in slowdown_searches for suspect in slowdown_search.suspects]
