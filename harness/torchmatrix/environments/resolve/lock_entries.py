"""Makes a lock of what uv resolved, and of the files that a project's lock file names."""

import dataclasses
import tomllib
from collections.abc import Mapping
from datetime import date
from pathlib import Path

from torchmatrix.environments.resolve.resolutions import Resolved
from torchmatrix.environments.stack import Lock
from torchmatrix.modelfiles.locks.project_lock import Locked
from torchmatrix.modelfiles.locks.pylock import entries_of


def lock_from(resolved: Resolved, python: str, uv_options: list[str], day: date | None, notes: list[str]) -> Lock:
    entries = entries_of(tomllib.loads(resolved.done.stdout), Path("/"))
    empty = Lock(python, {}, {}, {}, [], uv_options, day, notes, homes=resolved.homes)
    return with_packages(
        empty, {entry.name: dataclasses.replace(entry, files=entry.wheels or entry.files) for entry in entries}
    )


def with_packages(lock: Lock, entries: Mapping[str, Locked]) -> Lock:
    """Each takes the place of the lock's package of that name."""
    lines = dict(zip(lock.packages, lock.requirements, strict=True)) | {n: requirement(e) for n, e in entries.items()}
    sizes = {name: max((file.size for file in entry.files), default=0) for name, entry in entries.items()}
    named = {name for name, entry in entries.items() if entry.has_file_names or entry.url}
    from_source = [name for name in lock.from_source if name not in named]
    from_source += [name for name, entry in entries.items() if name in named and not entry.wheels]
    return dataclasses.replace(
        lock,
        packages=lock.packages | {name: entry.version or "0" for name, entry in entries.items()},
        files=lock.files | {name: _identity(entry) for name, entry in entries.items()},
        download_bytes=lock.download_bytes
        | {name: size or lock.download_bytes.get(name, 0) for name, size in sizes.items()},
        requirements=list(lines.values()),
        from_source=tuple(from_source),
    )


def requirement(entry: Locked) -> str:
    """By name, not by its file's URL: uv downloads those afresh from a mirror without cache headers."""
    name, hashes = entry.published_as or entry.name, [file.hash for file in entry.files]
    exact = f"{name} @ {entry.url}" if entry.url else f"{name}==={entry.version}"
    return " ".join([exact, *(f"--hash={one}" for one in hashes if all(hashes))])


def _identity(entry: Locked) -> list[str]:
    """A file without a hash is known by where it is."""
    by_place = f"{entry.url or entry.index} {entry.version}"
    return sorted(file.hash.removeprefix("sha256:") or file.url or by_place for file in entry.files) or [by_place]
