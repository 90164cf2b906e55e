"""`torchmatrix bisect`."""

from packaging.version import Version

from torchmatrix.analysis.changes import find_changes
from torchmatrix.analysis.slowdowns import speed_changes
from torchmatrix.cli.session import Session
from torchmatrix.diagnosis.bisect import Bisector, releases_between
from torchmatrix.diagnosis.bisect_speed import SlowdownBisector
from torchmatrix.errors import UsageError, blaming
from torchmatrix.plan.choices import one_release
from torchmatrix.plan.matrix import parse_version_of, select_matrix
from torchmatrix.plan.selection import Selection
from torchmatrix.plan.values import parse_package
from torchmatrix.plan.variants import Variants, plan_around
from torchmatrix.report.files import clear_report


def bisect_releases(name: str, start: str, goal: str, match: str | None, slower: bool, selection: Selection) -> int:
    with blaming("bisect"):
        package = parse_package(name)
    with blaming("--from"):
        first = parse_version_of(package, start)
    with blaming("--to"):
        last = parse_version_of(package, goal)
    if match is not None and not match.strip():
        raise UsageError("--match is empty. Give some words of the failure's message, or leave it out.")
    if match and slower:
        raise UsageError("--match follows a failure, and --slower a slowdown. Drop one.")
    matrix = select_matrix(selection)
    if package in matrix.flagged:
        raise UsageError(f"{package} is being bisected, so no other flag can choose it. Drop that flag.")
    session = Session(matrix.settings, selection.out)
    tools = session.tools
    with session.progress:
        start, goal = (one_release(package, spec, matrix.settings.as_of, tools) for spec in (first, last))
        if Version(start) == Version(goal):
            raise UsageError(f"--from and --to are both {package} {start}. For its first patch, write it in full.")
        older, newer = sorted((start, goal), key=Version)
        releases, unusable = releases_between(package, older, newer, tools)
        plan = plan_around(matrix, {package: older}, tools)
        bases = [cell for cell in plan.cells if package in cell.choices]
        if not bases:
            raise UsageError(f"No selected environment contains {package}. Select a back end or model that needs it.")
        variants = Variants(tools, matrix.settings.as_of, firm=matrix.flagged)
        variants.lock_to_suit(bases, {package: newer})
        clear_report(selection.out)
        with session.lab(plan, use_cache=not selection.no_cache) as lab:
            searches = [
                Bisector(lab, variants, base, package, releases, unusable, match, towards_older=goal == older)
                for base in bases
            ]
            finished: list[Bisector] = []
            for_speed = list(map(SlowdownBisector, searches))
            with session.until_interrupted():
                for search, slowdown in zip(searches, for_speed, strict=True):
                    search.try_ends() if slower else search.run()
                    if slower or not (match or search.bisection.after):
                        slowdown.run(asked=slower)
                    finished.append(search)
            for search in searches[len(finished) :]:
                search.note_interruption()
    cells = [result for search in searches for result in search.results.values()]
    not_run = [cell.id for search in searches for cell in search.not_run] if session.interrupted else []
    suspects = [suspect for slowdown in for_speed for suspect in slowdown.suspects]
    results = session.results(plan, cells, find_changes(cells) + speed_changes(suspects), not_run)
    results.speed_checks = [suspect.check for suspect in suspects]
    results.bisections = [search.bisection for search in searches]
    results.notes = [note for note in plan.notes if package not in note]
    return session.finish(results)
