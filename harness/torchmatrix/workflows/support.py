"""`torchmatrix support`."""

import dataclasses
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.compare.changes import find_changes
from torchmatrix.config.matrix import Matrix, parse_version_of
from torchmatrix.config.selection import Selection
from torchmatrix.config.values import parse_axis
from torchmatrix.core.errors import UsageError, for_flag
from torchmatrix.core.files import shown
from torchmatrix.core.packages import package_of
from torchmatrix.core.versions import LATEST, VersionSpec
from torchmatrix.diagnosis.releases.bisection import releases_between
from torchmatrix.diagnosis.releases.support_search import SupportSearch
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.progress import Progress
from torchmatrix.history.run_folder import clear_report
from torchmatrix.modelfiles.declared import Declared, declared_ranges
from torchmatrix.modelfiles.locks.project_lock import pythons_in
from torchmatrix.plan.choices import exact_text, one_release
from torchmatrix.plan.planner import Plan
from torchmatrix.targets.transports import read_matrix
from torchmatrix.workflows.context import Context, Ending, open_context


def find_support(
    name: str | None, start: str | None, goal: str | None, selection: Selection, progress: Progress
) -> Ending:
    if name is None or start is None:
        raise UsageError(
            "Name a package and its oldest release to try, like `support torch --from 2.1`, or add --check."
        )
    matrix, package = _read(name, selection)
    assert package
    with for_flag("--from"):
        first = parse_version_of(name, start)
    with for_flag("--to"):
        last = parse_version_of(name, LATEST if goal is None else goal)
    with open_context(matrix, selection, progress) as context:
        search = SupportSearch(context.trials, matrix, package, _releases(package, first, last, matrix, context.tools))
        search.plan_each_line()
        if not search.cells:
            raise UsageError(f"No selected environment contains {package}. Select a back end or model that needs it.")
        clear_report(context.out)
        with context.until_interrupted():
            search.run()
            search.narrow()
    return _finish(context, matrix, [(search, None)], [])


def check_support(
    name: str | None, start: str | None, goal: str | None, selection: Selection, progress: Progress
) -> Ending:
    if start is not None or goal is not None:
        raise UsageError("--check takes its bounds from pyproject.toml. Drop --from and --to.")
    matrix, package = _read(name, selection)
    declared = _declared(matrix, package)
    with open_context(matrix, selection, progress) as context:
        searches, unused = [], []
        for one in declared:
            axis, specifier = package or one.package, one.specifier
            releases = _allowed_by(axis, specifier, context.tools.for_project(matrix.lock_with(axis)))
            search = SupportSearch(context.trials, _as_declared(matrix, one, context.tools), axis, releases)
            search.plan([0, len(releases) - 1])
            if search.cells:
                searches.append((search, specifier))
            else:
                unused.append(axis)
        if not searches:
            raise UsageError(f"No selected environment contains {', '.join(unused)}. Select a model that needs it.")
        clear_report(context.out)
        with context.until_interrupted():
            for search, _ in searches:
                search.run()
    notes = [f"Not checked, since no selected cell uses them: {', '.join(unused)}."] if unused else []
    return _finish(context, matrix, searches, notes)


def _read(name: str | None, selection: Selection) -> tuple[Matrix, str | None]:
    selection.refuse_nightly_flags("support")
    with for_flag("support"):
        package = None if name is None else parse_axis(name)
    matrix = read_matrix(selection)
    if package in matrix.flagged:
        raise UsageError(f"`support` chooses the releases of {package}, so no other flag can. Drop that flag.")
    for model in matrix.models:
        if model.lacks_reference:
            raise UsageError(f"{model.name} has no reference, so no release could be shown to work. Give --reference.")
    return matrix, package


def _releases(package: str, first: VersionSpec, last: VersionSpec, matrix: Matrix, tools: Toolbox) -> list[str]:
    lock = matrix.lock_with(package)
    ends = [one_release(package, spec, matrix.settings.as_of, tools, lock) for spec in (first, last)]
    older, newer = sorted(ends, key=Version)
    return list(dict.fromkeys(releases_between(package, older, newer, tools.for_project(lock))[0]))


def _declared(matrix: Matrix, package: str | None) -> list[Declared]:
    """The package's ranges in pyproject.toml. Without a package, all but those that a flag holds still."""
    file = shown(matrix.root / "pyproject.toml")
    with for_flag("--check"):
        ranges = declared_ranges(matrix.root)
    if package:
        found = [one for one in ranges if one.package == package_of(package)]
    else:
        found = [one for one in ranges if one.package not in matrix.flagged]
    if not found:
        raise UsageError(
            f"{file} declares no bounds{f' for {package}' if package else ''}. "
            "To find some, drop --check and give a package and --from."
        )
    return found


def _allowed_by(axis: str, specifier: str, tools: Toolbox) -> list[str]:
    """The releases within a specifier, oldest first."""
    package, allowed = package_of(axis), SpecifierSet(specifier)
    if package == "python":
        releases = [python for python in reversed(tools.interpreters.known) if python in pythons_in(specifier)]
    else:
        final = [release.version for release in tools.index.project(package).releases]
        plain = [version for version in final if not version.local] or final
        releases = [str(version) for version in plain if version in allowed]
    if not releases:
        raise UsageError(f"No release of {package} for this platform is within {specifier}. Correct pyproject.toml.")
    return releases


def _as_declared(matrix: Matrix, declared: Declared, tools: Toolbox) -> Matrix:
    """The matrix on the Pythons that a range is for, and on the newest allowed torch unless one is named."""
    models = [dataclasses.replace(model, pythons=declared.pythons) for model in matrix.models]
    matrix = dataclasses.replace(matrix, models=models)
    torches = (one for one in declared_ranges(matrix.root) if one.package == "torch")
    specifier = next((one.specifier for one in torches if set(one.pythons) & set(declared.pythons)), None)
    is_named = "torch" in matrix.flagged or matrix.as_in_file.torch or matrix.settings.torch[0].version.text != LATEST
    if declared.package in ("torch", "torchvision") or is_named or not specifier:
        return matrix
    newest = VersionSpec(exact_text(_allowed_by("torch", specifier, tools.for_project(matrix.lock_with("torch")))[-1]))
    return dataclasses.replace(matrix, flagged=matrix.flagged | {"torch": [newest]})


def _finish(
    context: Context, matrix: Matrix, searches: Sequence[tuple[SupportSearch, str | None]], notes: list[str]
) -> Ending:
    planned = list({cell.id: cell for search, _ in searches for cell in search.cells}.values())
    cells, not_run = context.split_by_finished(planned)
    changes = find_changes(cells) if searches[0][1] is None else []  # the two ends of a range are no neighbours
    results = context.results(Plan.of(matrix, planned, notes), cells, changes, not_run)
    results.support = [search.conclude(declared) for search, declared in searches]
    return context.finish(results)
