"""The versions that a project has locked, whatever tool wrote them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from torchmatrix.core.packages import comes_with_torch

PYTHONS = tuple(f"3.{minor}" for minor in range(7, 31))
_PATCHES = range(40)


@dataclass(frozen=True)
class Locked:
    name: str
    specifier: str  # empty if the file gives no version
    marker: str = ""
    url: str = ""  # for a package that is on no index


@dataclass(frozen=True)
class ProjectLock:
    label: str  # the file, as the user would name it
    entries: tuple[Locked, ...]
    pythons: tuple[str, ...] = PYTHONS  # the minor versions that it is for
    usual_python: str | None = None  # the one that the project says it runs on
    direct: tuple[str, ...] = ()  # the project's own requirements, where the file tells them from the rest
    local_folders: tuple[str, ...] = ()  # of its workspace, from the file's folder
    overrides: tuple[str, ...] = ()  # requirements that stand whatever other packages say
    is_a_list: bool = False  # of requirements. Only `locked` versions and upgrades follow such a file as a lock.

    @cached_property
    def names(self) -> set[str]:
        return {entry.name for entry in self.entries if entry.specifier or entry.url}

    def specifiers_for(self, python: str) -> dict[str, set[str]]:
        """On this platform. Several for one package are alternatives. Builds such as +cpu are left off."""
        if python not in self._by_python:
            builds = self.builds_for(python)
            self._by_python[python] = {name: set(map(public_specifier, found)) for name, found in builds.items()}
        return self._by_python[python]

    @cached_property
    def _by_python(self) -> dict[str, dict[str, set[str]]]:
        return {}

    def builds_for(self, python: str) -> dict[str, set[str]]:
        """An entry for an extra or a group counts only where the package has no other."""
        usual: dict[str, set[str]] = {}
        optional: dict[str, set[str]] = {}
        for entry in self.entries:
            if entry.specifier and not entry.url and not comes_with_torch(entry.name):
                if holds(entry.marker, python):
                    usual.setdefault(entry.name, set()).add(entry.specifier)
                elif holds(entry.marker, python, with_extras=True):
                    optional.setdefault(entry.name, set()).add(entry.specifier)
        return optional | usual

    def allows(self, package: str, version: str, python: str) -> bool:
        """True also if it has no version of that package for this Python."""
        found = self.specifiers_for(python).get(package, {""})
        return any(SpecifierSet(text).contains(version, prereleases=True) for text in found)

    def pins(self, package: str) -> bool:
        """Whether it names a release or a release line of it, for some Python."""
        found = (text for python in self.pythons for text in self.specifiers_for(python).get(package, ()))
        return any(text.startswith("==") for text in found)

    @property
    def forced(self) -> tuple[str, ...]:
        """What a resolver must be told to take as it is."""
        from_urls = (with_marker(f"{entry.name} @ {entry.url}", entry.marker) for entry in self.entries if entry.url)
        return *self.overrides, *from_urls


def public_specifier(specifier: str) -> str:
    return re.sub(r"\+[\w.]+", "", specifier).replace("===", "==")


def with_marker(requirement: str, marker: str) -> str:
    return f"{requirement} ; {marker}" if marker else requirement


@cache
def holds(marker: str, python: str, *, with_extras: bool = False) -> bool:
    if not marker:
        return True
    minor = ".".join(python.split(".")[:2])
    full = f"{minor}.{_PATCHES[-1]}" if python == minor else python
    named = frozenset(re.findall(r"['\"]([^'\"]+)['\"]", marker) if with_extras else ())
    environment = {"python_version": minor, "python_full_version": full, "implementation_version": full}
    return any(
        Marker(marker).evaluate({**environment, "extra": extra, "extras": named, "dependency_groups": named})
        for extra in ("", *named)
    )


def pythons_in(requires_python: str) -> tuple[str, ...]:
    return pythons_where(SpecifierSet(requires_python).contains)


def pythons_where(allows: Callable[[str], bool]) -> tuple[str, ...]:
    return tuple(minor for minor in PYTHONS if any(allows(f"{minor}.{patch}") for patch in _PATCHES))
