"""Which of a package's files an installer would take, for a Python on a platform."""

import dataclasses
from collections.abc import Container
from functools import cache

from packaging import tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from torchmatrix.core.errors import Unavailable
from torchmatrix.modelfiles.locks.project_lock import Locked, LockedFile


@cache
def tags_for(python: str) -> frozenset[str]:
    """The Python and ABI tags of the wheels that this Python installs."""
    version = Version(python).release[:2]
    name = "cp{}{}".format(*version)
    abi = f"{name}m" if version <= (3, 7) else name
    usable = [*tags.cpython_tags(version, [abi], ["any"]), *tags.compatible_tags(version, name, ["any"])]
    return frozenset(f"{tag.interpreter}-{tag.abi}" for tag in usable)


_parsed_name = cache(parse_wheel_filename)


def tags_of(wheel: LockedFile, platforms: Container[str]) -> set[str]:
    """A wheel's Python and ABI tags, or none if it is for another platform."""
    return {f"{tag.interpreter}-{tag.abi}" for tag in _parsed_name(wheel.name)[3] if tag.platform in platforms}


def fitting_wheels(entry: Locked, python: str, platforms: Container[str]) -> tuple[LockedFile, ...]:
    return tuple(wheel for wheel in entry.wheels if tags_of(wheel, platforms) & tags_for(python))


def for_python(entry: Locked, python: str, platforms: Container[str]) -> Locked:
    """The entry with only its wheels that fit, or else its source."""
    if not entry.has_file_names:
        return entry
    sources = tuple(file for file in entry.files if not file.is_a_wheel)
    if files := fitting_wheels(entry, python, platforms) or sources:
        return dataclasses.replace(entry, files=files)
    raise Unavailable(f"{entry.name} {entry.version} has no file for Python {python} on this platform.")
