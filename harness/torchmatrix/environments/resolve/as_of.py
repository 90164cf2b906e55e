"""The day as of which packages are chosen, and the requirements that had no wheel here by then."""

from collections.abc import Container, Iterable, Mapping
from datetime import UTC, date, datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.core.versions import line
from torchmatrix.environments.index.releases import Index, Release
from torchmatrix.environments.stack import AsOf


def resolution_day(as_of: AsOf, pins: Mapping[str, str], index: Index) -> date | None:
    """The day as of which unpinned packages are chosen. None is today."""
    day = _end_of_era(pins, index) if as_of == "era" else None if as_of == "today" else as_of
    return day if day and day < datetime.now(UTC).date() else None


def _end_of_era(pins: Mapping[str, str], index: Index) -> date | None:
    """The day on which the youngest pin's release line was superseded."""
    releases = {name: release for name, version in pins.items() if (release := index.release(name, version))}
    dated = [(release.day, name) for name, release in releases.items() if release.day]
    if not dated:
        return None
    born, youngest = max(dated)
    successors = [
        release.day
        for release in index.project(youngest).releases
        if release.day and line(release.version) > line(releases[youngest].version)
    ]
    # A fix to an old line can come out after the next line began.
    return max(born, min(successors)) if successors else None


def late_wheels(
    requirements: Iterable[str], decided: Container[str], python: str, day: date, index: Index
) -> dict[str, Release]:
    """The oldest usable release of each undecided requirement that got its first wheel here after that day."""
    found: dict[str, Release] = {}
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name in decided or requirement.url or not (project := index.project(name)).compiled:
            continue
        by_then = [r for r in project.versions.values() if r.version in requirement.specifier and r.was_out_by(day)]
        # A wheel for any Python counts, or the newest Python would always win with a much later release.
        if by_then and not any(release.is_final for release in by_then):
            usable = (r for r in project.releases if r.version in requirement.specifier and r.supports(python))
            if oldest := next(usable, None):
                found[name] = oldest
    return found
