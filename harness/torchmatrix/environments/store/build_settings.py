"""The project's settings for building one of its packages from source, in a form that `uv pip` understands."""

from packaging.requirements import Requirement

from torchmatrix.core.packages import package_name
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.index.wheels import fitting_wheels
from torchmatrix.environments.stack import Lock
from torchmatrix.modelfiles.locks.project_lock import EXTRA_BUILD_NEEDS, Table, with_marker


class CannotBuild(Exception):
    """Why the build is not tried."""


def settings_to_build(name: str, lock: Lock, index: Index) -> Table:
    assert lock.project_lock
    settings = lock.project_lock.build_settings
    listed = settings.get(EXTRA_BUILD_NEEDS, {})
    needs = [_requirement(need, lock, index) for key in listed if package_name(key) == name for need in listed[key]]
    return settings | {EXTRA_BUILD_NEEDS: {name: needs} if needs else {}}


def _requirement(need: str | Table, lock: Lock, index: Index) -> str:
    """uv knows neither the environment's other packages here, nor their sources."""
    project = lock.project_lock
    assert project
    text, matches = (need, False) if isinstance(need, str) else (need["requirement"], need.get("match-runtime"))
    requirement, name = Requirement(text), package_name(text)
    marker = str(requirement.marker or "")
    with_extras = name + (f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else "")
    version = lock.packages.get(name)
    if name not in project.with_own_source or name in lock.replaced:
        return with_marker(f"{with_extras}=={version}", marker) if matches and version else text
    for entry in project.on(lock.python).get(name, []):
        files = fitting_wheels(entry, lock.python, index.pages.platforms) or entry.files
        url = entry.url or next((file.url for file in files), "")
        if url and (not matches or not version or entry.allows(version)):
            return with_marker(f"{with_extras} @ {url}", marker)
    if version and name not in lock.private:  # a pin has moved it, as it may PyTorch's own packages
        return with_marker(f"{with_extras}=={version}", marker)
    raise CannotBuild(
        f"Its build needs {name} from a source of its own, and {project.label} has no such file. "
        f"Add {name} to a dependency group, and lock again."
    )
