"""Requirements that existed at a date, but got their first wheel for this platform after it."""

from collections.abc import Container, Iterable
from datetime import date

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.environments.index.releases import Index, Release


def late_wheels(
    requirements: Iterable[str], decided: Container[str], python: str, day: date, index: Index
) -> dict[str, Release]:
    """For each that is not `decided`, its oldest release with a wheel for this Python."""
    found: dict[str, Release] = {}
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name in decided or requirement.url or not (project := index.project(name)).compiled:
            continue
        by_then = [r for r in project.versions.values() if r.version in requirement.specifier and _is_by(r, day)]
        # A wheel for any Python counts, or the newest Python would always win with a much later release.
        if by_then and not any(release.is_final for release in by_then):
            usable = (r for r in project.releases if r.version in requirement.specifier and r.supports(python))
            if oldest := next(usable, None):
                found[name] = oldest
    return found


def _is_by(release: Release, day: date) -> bool:
    return release.day is None or release.day <= day
