"""The entries of a project's lock that count for one stack on one Python."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from torchmatrix.core.packages import RELEASED_WITH_TORCH, comes_with_torch, is_pytorchs_own, package_name
from torchmatrix.environments.index.package_sources import Sources
from torchmatrix.environments.stack import Stack
from torchmatrix.modelfiles.locks.project_lock import ONNXRUNTIME, ONNXRUNTIME_GPU, PUBLIC, Locked, ProjectLock


@dataclass(frozen=True)
class SelectedPackages:
    entries: dict[str, Locked]
    installed: list[str]  # by the project's own tool. The others only give a version and a file to what needs them.
    undecided: dict[str, list[Locked]]  # those with several entries, of which none was chosen
    replaced: dict[str, Locked]  # the lock's builds, for which `entries` has the plain one
    departing: set[str]  # pinned to another version
    free: set[str]  # pinned, or tied to a torch that is

    @property
    def specifiers(self) -> dict[str, str]:
        """With ===, 2.5.0 does not also mean 2.5.0+cpu."""
        return {
            name: f"==={Version(entry.version)}" if entry.version and entry.has_file_names else entry.specifier
            for name, entry in self.entries.items()
            if entry.specifier and name not in self.free and not entry.url
        }


def select_packages(stack: Stack, project: ProjectLock, python: str, sources: Sources) -> SelectedPackages:
    pins = dict(stack.pins)
    wanted = pins if stack.keeps_locked_versions else dict(stack.held) | pins
    found = {
        name: [entry for entry in alternatives if name in wanted and entry.allows(wanted[name])] or alternatives
        for name, alternatives in project.on(python).items()
    }
    # The two builds of ONNX Runtime would overwrite each other.
    if ONNXRUNTIME_GPU in map(package_name, stack.requirements):
        found.pop(ONNXRUNTIME, None)
    elif any(entry.published_as for entry in found.get(ONNXRUNTIME, ())):
        del found[ONNXRUNTIME_GPU]
    entries = {name: entry for name, (entry, *others) in found.items() if not others}
    departing = {name for name, version in pins.items() if not project.allows(name, version, python)}
    builds = [name for name, entry in entries.items() if entry.is_a_torch_build]
    replaced = _builds_to_replace(entries, wanted.get("torch"), python, sources)
    if replaced or "torch" in departing:  # that torch brings libraries of its own
        entries = {name: entry for name, entry in entries.items() if not comes_with_torch(name)}
    installed = [name for name in project.installed_on(python) if name in entries]
    return SelectedPackages(
        entries=entries | {name: _plain(entry) for name, entry in replaced.items()},
        installed=[name for name in installed if stack.keeps_locked_versions or name in wanted],
        undecided={name: several for name, several in found.items() if several[1:] and name not in wanted},
        replaced=replaced,
        departing=departing,
        free={*pins, *RELEASED_WITH_TORCH, *builds} if "torch" in departing else {*pins},
    )


def _builds_to_replace(
    entries: Mapping[str, Locked], wanted: str | None, python: str, sources: Sources
) -> dict[str, Locked]:
    """PyTorch's own packages load only beside their own build of torch, so all are replaced or none."""
    torch = entries.get("torch")
    if not torch or not torch.is_a_torch_build:
        return {}
    if wanted != _plain(torch).version and sources.has_build(torch, python):
        return {}
    own = (entry for name, entry in entries.items() if is_pytorchs_own(name) and not comes_with_torch(name))
    source = torch.index if torch.index != PUBLIC else None
    return {entry.name: entry for entry in own if entry.is_a_torch_build or (source and entry.index == source)}


def _plain(build: Locked) -> Locked:
    return Locked(build.name, f"==={Version(build.version or '0').public}", is_optional=build.is_optional)
