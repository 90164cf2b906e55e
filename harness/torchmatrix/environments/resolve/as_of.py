"""The day as of which unpinned packages are chosen. None is today."""

from collections.abc import Mapping
from datetime import UTC, date, datetime

from packaging.version import Version

from torchmatrix.core.versions import line
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.stack import AsOf


def resolution_day(as_of: AsOf, pins: Mapping[str, str], index: Index) -> date | None:
    day = _end_of_era(pins, index) if as_of == "era" else None if as_of == "today" else as_of
    return day if day and day < datetime.now(UTC).date() else None


def _end_of_era(pins: Mapping[str, str], index: Index) -> date | None:
    """The day on which the youngest pin's release line was superseded."""
    found = {name: index.project(name).versions.get(Version(version)) for name, version in pins.items()}
    releases = {name: release for name, release in found.items() if release}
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
