"""The packages that a project has locked, and their addresses, whatever tool wrote them."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.core.credentials import remember_secrets_in
from torchmatrix.core.packages import is_cpu_or_cuda_build, is_pytorchs_own

PYTHONS = tuple(f"3.{minor}" for minor in range(7, 31))
PUBLIC = "PyPI"  # as a package's index, it stands for the user's usual indexes
ONNXRUNTIME, ONNXRUNTIME_GPU = "onnxruntime", "onnxruntime-gpu"  # two builds of one module
ROOT = "."  # the folder of the lock file's own project
EXTRA_BUILD_NEEDS = "extra-build-dependencies"
BUILD_SETTINGS = (
    "no-build-isolation",
    "no-build-isolation-package",
    EXTRA_BUILD_NEEDS,
    "extra-build-variables",
    "config-settings",
    "config-settings-package",
    "build-constraint-dependencies",
)
_PATCHES = range(40)

Table = dict[str, Any]
_PUBLIC_HOSTS = ("pypi.org", "pypi.python.org", "files.pythonhosted.org")


@dataclass(frozen=True)
class LockedFile:
    name: str = ""  # a list of requirements gives only hashes
    hash: str = ""  # like sha256:…
    url: str = ""
    size: int = 0

    @property
    def is_a_wheel(self) -> bool:
        return self.name.endswith(".whl")


@dataclass(frozen=True)
class Locked:
    """One package of a lock."""

    name: str
    specifier: str  # empty if the file gives no version
    marker: str = ""
    url: str = ""  # of an archive or a commit, for a package that is on no index
    index: str | None = PUBLIC  # None if only its hashes tell which index it is from
    files: tuple[LockedFile, ...] = ()
    is_optional: bool = False  # the lock's own tool would not install it here
    option: str = ""  # the flag that would, where that conflicts with other flags
    published_as: str = ""  # the name of its files, if that is another

    @property
    def version(self) -> str | None:
        is_exact = re.fullmatch(r"===?[^*,]+", self.specifier)
        return self.specifier.lstrip("=") if is_exact else None

    @property
    def is_public(self) -> bool:
        return self.index == PUBLIC and not self.url

    @property
    def wheels(self) -> tuple[LockedFile, ...]:
        return tuple(file for file in self.files if file.is_a_wheel)

    @property
    def has_file_names(self) -> bool:
        return any(file.name for file in self.files)

    @property
    def is_a_torch_build(self) -> bool:
        """Whether it is a build such as 2.5.0+cpu, for which the plain release may stand in."""
        return is_pytorchs_own(self.name) and is_cpu_or_cuda_build(self.version or "0")

    def allows(self, version: str) -> bool:
        if self.is_a_torch_build and Version(version) == Version(Version(self.version or "0").public):
            return True
        if self.version and self.has_file_names:
            return Version(version) == Version(self.version)
        return SpecifierSet(self.specifier).contains(version, prereleases=True)


@dataclass(frozen=True)
class LocalPackage:
    """The project itself, a member of its workspace or a path dependency. It is imported in place."""

    name: str
    folder: str  # from the lock file's own
    version: str = ""
    marker: str = ""
    is_optional: bool = False  # the lock's own tool would not install it here
    is_a_member: bool = False


@dataclass(frozen=True)
class ProjectIndex:
    """An index that the project's own files name."""

    url: str
    name: str | None = None
    is_explicit: bool = False  # it serves only the packages that are locked to it
    is_flat: bool = False


@dataclass(frozen=True)
class Subset:
    """The part of a lock that is to be installed."""

    extras: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    member: str = ROOT  # of a workspace, by its folder


@dataclass(frozen=True)
class ProjectLock:
    label: str = field(compare=False)  # the file, as the user would name it
    entries: tuple[Locked, ...]
    pythons: tuple[str, ...] = PYTHONS  # the minor versions that it is for
    usual_python: str | None = None  # the one that the project says it runs on
    direct: tuple[str, ...] = ()  # the project's own requirements
    local: tuple[LocalPackage, ...] = ()
    indexes: tuple[ProjectIndex, ...] = ()
    subset: Subset = Subset()  # what its markers are evaluated for
    extras: frozenset[str] = frozenset()  # all that it has
    groups: frozenset[str] = frozenset()
    uv_settings: Table = field(default_factory=dict, hash=False)  # its overrides, exclusions and ways to build
    with_own_source: frozenset[str] = frozenset()  # the names under `tool.uv.sources`
    installs: bool = True  # False for a model from outside the project, which takes only what its back end needs
    is_a_list: bool = False  # of requirements. Only `locked` versions and upgrades follow such a file as a lock.
    file: Path | None = field(default=None, compare=False)  # to read another subset from

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Kept, since a lock lists thousands of files and is part of every stack.
        return hash((self.entries, self.subset, self.installs))

    @cached_property
    def names(self) -> set[str]:
        names = {entry.name for entry in self.entries if entry.specifier or entry.url}
        return names | {ONNXRUNTIME} if ONNXRUNTIME_GPU in names else names

    @cached_property
    def selected_local(self) -> tuple[LocalPackage, ...]:
        """The local packages that its tool would install, on some Python."""
        extras, groups = self.subset.extras, self.subset.groups
        return tuple(
            package
            for package in self.local
            if self.installs
            and not package.is_optional
            and any(holds(package.marker, python, extras, groups) for python in self.pythons)
        )

    @cached_property
    def only_local(self) -> frozenset[str]:
        """The names for which a package on an index would be a stranger's."""
        others = {package.name for package in self.local if self.installs} - self.names
        return frozenset({*others, *(package.name for package in self.selected_local)} - {""})

    @property
    def build_settings(self) -> Table:
        return {key: value for key, value in self.uv_settings.items() if key in BUILD_SETTINGS}

    def on(self, python: str) -> Mapping[str, list[Locked]]:
        """Each package's entry for this platform. Several are alternatives, of which none was chosen."""
        if python not in self._by_python:
            self._by_python[python] = _with_gpu_runtime_as_the_usual(self._nearest_entries(python))
        return self._by_python[python]

    @cached_property
    def _by_python(self) -> dict[str, dict[str, list[Locked]]]:
        return {}

    def _nearest_entries(self, python: str) -> dict[str, list[Locked]]:
        """Each package's entries. One for another extra or group counts only where there is no nearer one."""
        found: dict[str, dict[tuple[object, ...], Locked]] = {}
        entries = (self._as_selected(entry, python) for entry in self.entries if entry.specifier or entry.url)
        for entry in sorted(filter(None, entries), key=_distance):
            others = found.setdefault(entry.name, {})
            if all(_distance(other) == _distance(entry) for other in others.values()):
                others.setdefault((entry.specifier, entry.url, entry.index), entry)
        return {name: list(alternatives.values()) for name, alternatives in found.items()}

    def _as_selected(self, entry: Locked, python: str) -> Locked | None:
        extras, groups = self.subset.extras, self.subset.groups
        if holds(entry.marker, python, extras, groups):
            return entry
        options = {f"--extra {name}": (extras | {name}, groups) for name in sorted(self.extras)}
        options |= {f"--group {name}": (extras, groups | {name}) for name in sorted(self.groups)}
        if not re.search("extras|dependency_groups", entry.marker):
            return None
        option = next((flag for flag, chosen in options.items() if holds(entry.marker, python, *chosen)), None)
        return dataclasses.replace(entry, is_optional=True, option=option) if option else None

    def installed_on(self, python: str) -> list[str]:
        return [name for name, (entry, *_) in self.on(python).items() if self.installs and not entry.is_optional]

    def allows(self, package: str, version: str, python: str) -> bool:
        """Whether it has that version of the package for this Python, or none at all."""
        found = self.on(python).get(package)
        return not found or any(entry.allows(version) for entry in found)

    def pins(self, package: str) -> bool:
        """Whether it names a release or a release line of it, for some Python."""
        found = (entry for python in self.pythons for entry in self.on(python).get(package, ()))
        return any(entry.specifier.startswith("==") for entry in found)

    def without_its_project(self) -> "ProjectLock":
        return dataclasses.replace(self, direct=(), installs=False)

    def with_entries_of(self, other: "ProjectLock", packages: Collection[str]) -> "ProjectLock":
        """This lock with the other's entries of these packages, and of those that only the other knows."""
        taken = [
            entry if entry.name in packages else dataclasses.replace(entry, is_optional=True)
            for entry in other.entries
            if entry.name in packages or entry.name not in self.names
        ]
        replaced = {entry.name for entry in taken}
        kept = (entry for entry in self.entries if entry.name not in replaced)
        indexes = tuple(dict.fromkeys([*self.indexes, *other.indexes]))
        return dataclasses.replace(self, entries=(*kept, *taken), indexes=indexes)

    def no_choice_among(self, alternatives: list[Locked]) -> str:
        """The message for a package of which it has several, and none is chosen."""
        name = alternatives[0].name
        versions = " and ".join(dict.fromkeys(name + entry.specifier for entry in alternatives))
        if options := [entry.option for entry in alternatives if entry.option]:
            key = "extras" if options[0].startswith("--extra") else "groups"
            return (
                f"{self.label} has {versions}, for {key} that exclude each other. "
                f"Say which you use: {' or '.join(dict.fromkeys(options))}, or `{key}:` in matrix.yaml."
            )
        return (
            f"{self.label} has {versions} for this platform. "
            f"Say which you use, with --pin {name}==VERSION, or with --from and --to in an upgrade."
        )


def _distance(entry: Locked) -> tuple[bool, bool]:
    return entry.is_optional, bool(entry.option)


def _with_gpu_runtime_as_the_usual(found: dict[str, list[Locked]]) -> dict[str, list[Locked]]:
    """Lets onnxruntime-gpu serve the CPU too, since onnxruntime would overwrite its files."""
    gpu, usual = found.get(ONNXRUNTIME_GPU), found.get(ONNXRUNTIME)
    if not gpu or (usual and _distance(usual[0]) <= _distance(gpu[0])):
        return found
    if gpu[0].is_optional:
        same = [Locked(ONNXRUNTIME, one.specifier, is_optional=True, option=one.option) for one in gpu]
    else:
        same = [dataclasses.replace(one, name=ONNXRUNTIME, published_as=ONNXRUNTIME_GPU) for one in gpu]
    return found | {ONNXRUNTIME: same}


def from_requirement(requirement: Requirement) -> Locked:
    """An entry that only gives a version. The requirement itself is what installs the package."""
    name, marker = canonicalize_name(requirement.name), str(requirement.marker or "")
    return Locked(name, str(requirement.specifier), marker, requirement.url or "", is_optional=True)


def with_marker(requirement: str, marker: str) -> str:
    return f"{requirement} ; {marker}" if marker else requirement


def any_of(markers: Collection[str]) -> str:
    """A marker that holds where any of these does. An empty one always holds."""
    return " or ".join(f"({marker})" for marker in markers) if all(markers) else ""


def all_of(markers: Collection[str]) -> str:
    return " and ".join(f"({marker})" for marker in markers if marker)


@cache
def holds(marker: str, python: str, extras: frozenset[str] = frozenset(), groups: frozenset[str] = frozenset()) -> bool:
    if not marker:
        return True
    minor = ".".join(python.split(".")[:2])
    full = f"{minor}.{_PATCHES[-1]}" if python == minor else python
    environment = {"python_version": minor, "python_full_version": full, "implementation_version": full}
    return _parsed(marker).evaluate({**environment, "extras": extras, "dependency_groups": groups})


_parsed = cache(Marker)


def pythons_in(requires_python: str) -> tuple[str, ...]:
    return pythons_where(SpecifierSet(requires_python).contains)


def pythons_where(allows: Callable[[str], bool]) -> tuple[str, ...]:
    return tuple(minor for minor in PYTHONS if any(allows(f"{minor}.{patch}") for patch in _PATCHES))


def address(text: str, folder: Path) -> str:
    """The text as a URL. A path starts at the lock's folder."""
    if "://" not in text:
        return Path(os.path.normpath(folder / text)).as_uri()
    remember_secrets_in(text)
    return text


def is_public(url: str) -> bool:
    return urlsplit(url).hostname in _PUBLIC_HOSTS


def index_at(text: str, folder: Path) -> str:
    url = address(text, folder)
    return PUBLIC if is_public(url) else url.rstrip("/")


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def commit_address(repository: str, commit: str, subdirectory: str | None, kind: str = "git") -> str:
    if "://" not in repository:  # git@host:owner/name
        repository = f"ssh://{repository.replace(':', '/', 1)}"
    remember_secrets_in(repository)
    return within(f"{kind}+{repository.removeprefix(f'{kind}+')}@{commit}", subdirectory)


def within(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url
