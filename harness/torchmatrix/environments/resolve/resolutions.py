"""Asks uv to resolve, unless its last answer still holds or the index is out of reach, and makes a lock of that."""

import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from pydantic import BaseModel

from torchmatrix.core.credentials import without_credentials
from torchmatrix.core.files import digest
from torchmatrix.core.packages import package_name
from torchmatrix.environments.index.cache import IndexCache
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.index.settings import IndexSettings, IndexUrl
from torchmatrix.environments.index.sources import COPIED_BY_PYTORCH
from torchmatrix.environments.platforms import Platform, this_platform
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.uv import Request, Uv, complaint, found_no_solution, without_dates
from torchmatrix.modelfiles.locks.project_lock import Locked, ProjectLock
from torchmatrix.modelfiles.locks.pylock import entries_of

DATED_LASTS = timedelta(hours=12)  # only a yank or a removal can change the past
_OUT_OF_REACH = re.compile(r"error sending request|timed out|timeout|server error|429 Too Many", re.I)
_LACKS_AN_EXTRA = re.compile(r"The package `([\w.-]+) @ \S+` does not have an extra named")


class Resolution(BaseModel):
    returncode: int
    stdout: str
    stderr: str
    marks: str

    @property
    def done(self) -> subprocess.CompletedProcess[str]:
        return subprocess.CompletedProcess([], self.returncode, self.stdout, self.stderr)


@dataclass(frozen=True)
class Resolved:
    done: subprocess.CompletedProcess[str]
    homes: dict[str, IndexUrl]  # of the packages that must come from one index


@dataclass(frozen=True)
class _UvOptions:
    """What stays the same while a request is refined."""

    arguments: Sequence[str]
    variables: dict[str, str]
    dated_but_for: Collection[str]


class Resolutions:
    def __init__(self, index: Index, uv: Uv, index_cache: IndexCache) -> None:
        self._index, self._uv, self._index_cache = index, uv, index_cache
        links = index.configured.find_links
        self._setting = [this_platform(), version("uv")]
        self._setting += sorted(f"{n}={v}" for n, v in os.environ.items() if n.startswith(("UV_NO_B", "UV_ONLY_B")))
        # Folders of wheels ignore dates, and a page of links cannot be watched as a folder can.
        self._watchable = not any("://" in link and not link.startswith("file:") for link in links)
        folders = (Path(link.removeprefix("file://")) for link in links if self._watchable)
        self._linked = [
            (str(path), path.lstat().st_mtime_ns) for folder in folders for path in sorted(folder.glob("*"))
        ]

    def for_project(self, lock: ProjectLock | None) -> "Resolutions":
        return Resolutions(self._index.for_project(lock), self._uv, self._index_cache) if lock else self

    def compile(
        self, arguments: Sequence[str], request: Request, platform: Platform | None, dated_but_for: Collection[str] = ()
    ) -> Resolved:
        """Resolves for that platform, or else for this machine.

        `dated_but_for` says that a past date holds all packages still but these, whose pages are then watched.
        """
        arguments = [*arguments, *(["--python-platform", platform.for_wheels] if platform else [])]
        options = _UvOptions(arguments, platform.uv_variables if platform else {}, dated_but_for)
        settings = self._index.sources.settings
        certain = {package_name(text) for text in request.requirements if not Requirement(text).marker}
        homes = self._homes_of(certain - {*request.placeholders}, request)
        if settings.merged and settings.named:
            # uv has one strategy for all indexes. Searching them in order, it learns what the named ones supply.
            for in_order in settings.in_each_order():
                resolved = self._at_homes(options, request, homes, in_order)
                if not resolved.done.returncode or not settings.extra:
                    break
            if resolved.done.returncode or not settings.extra:
                return resolved
            homes = resolved.homes
        return self._at_homes(options, request, homes, settings)

    def _at_homes(
        self, options: _UvOptions, request: Request, homes: dict[str, IndexUrl], settings: IndexSettings
    ) -> Resolved:
        """Asks uv again until it meets no new package with a home, since only one that is required outright can get
        one.

        Until then, a private package has a placeholder, and uv never looks at its namesakes.
        """
        sources, fixed = self._index.sources, dict(request.placeholders)
        private = sources.locked.private
        while True:
            unmet = sorted(private.keys() - {*homes, *fixed, *request.from_urls})
            guards = {name: request.pins.get(name) or private[name].version or "0" for name in unmet}
            stuck = (name + private[name].specifier for name in homes if sources.is_stuck(name))
            constraints = (*request.constraints, *stuck)
            whole = dataclasses.replace(request, constraints=constraints, placeholders=guards | fixed, homes=homes)
            done = self._ask_unless_cached(options, whole.without_overrides_at_homes(), settings)
            if done.returncode:
                words = set(re.findall(r"[a-z\d][a-z\d-]*", complaint(done))) if found_no_solution(done) else set()
                met = words & {*guards, *COPIED_BY_PYTORCH} - {*fixed}
            else:
                met = {package["name"] for package in tomllib.loads(done.stdout)["packages"]} - {*fixed}
            with_extras = {*_LACKS_AN_EXTRA.findall(done.stderr)} & {*fixed}  # only its real metadata has those
            fixed = {name: version for name, version in fixed.items() if name not in with_extras}
            found = self._homes_of((met | with_extras) - {*homes}, request)
            if not found and not with_extras:
                return Resolved(done, homes)
            homes = homes | found

    def _homes_of(self, names: Collection[str], request: Request) -> dict[str, IndexUrl]:
        sources, on_indexes = self._index.sources, sorted({*names} - request.from_urls)
        return {name: home for name in on_indexes if (home := sources.home(name, request.pins))}

    def _ask_unless_cached(
        self, options: _UvOptions, request: Request, settings: IndexSettings
    ) -> subprocess.CompletedProcess[str]:
        asked = without_credentials(str([settings.searched, settings.merged, settings.find_links, request]))
        key = f"lock-{digest(self._setting, options.arguments, options.variables, asked)}"
        kept = self._index_cache.get(Resolution, key)
        watched = (
            sorted({*options.dated_but_for, *request.homes} - {*request.placeholders}) if options.dated_but_for else []
        )
        marks = digest([self._index.project(name).marks for name in watched], self._linked)
        if kept and self._index.pages.down.keys() & set(settings.searched):
            self._index_cache.fall_back_on(key)
            return kept.done
        if (
            kept
            and options.dated_but_for
            and self._watchable
            and not request.from_urls
            and kept.marks == marks
            and datetime.now(UTC) - self._index_cache.given_at(key) < DATED_LASTS
        ):
            return kept.done
        done = self._ask(options, request, settings)
        answered = not done.returncode or found_no_solution(done)
        if answered or re.search("Failed to (download and )?build", done.stderr):
            marks = marks if answered else ""
            self._index_cache.put(
                key, Resolution(returncode=done.returncode, stdout=done.stdout, stderr=done.stderr, marks=marks)
            )
        elif kept and _OUT_OF_REACH.search(complaint(done)):
            self._index_cache.fall_back_on(key)
            return kept.done
        return done

    def _ask(self, options: _UvOptions, request: Request, settings: IndexSettings) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as folder:
            command = ("pip", "compile", "--no-header", "--python", sys.executable, *options.arguments)
            uv = self._uv.with_settings(settings.with_uv_settings(request.settings))
            return uv.run(*command, *without_dates(request.homes), *request.write(Path(folder)), **options.variables)


def lock_from(resolved: Resolved, python: str, uv_options: list[str], day: date | None, notes: list[str]) -> Lock:
    entries = entries_of(tomllib.loads(resolved.done.stdout), Path("/"))
    empty = Lock(python, {}, {}, {}, [], uv_options, day, notes, homes=resolved.homes)
    return with_packages(
        empty, {entry.name: dataclasses.replace(entry, files=entry.wheels or entry.files) for entry in entries}
    )


def with_packages(lock: Lock, entries: Mapping[str, Locked]) -> Lock:
    """The lock with each entry in the place of its package of that name."""
    lines = dict(zip(lock.packages, lock.requirements, strict=True)) | {n: _exact_line(e) for n, e in entries.items()}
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


def _exact_line(entry: Locked) -> str:
    """An entry's exact line. It avoids file URLs, which uv downloads afresh from a mirror without cache headers."""
    name, hashes = entry.published_as or entry.name, [file.hash for file in entry.files]
    exact = f"{name} @ {entry.url}" if entry.url else f"{name}==={entry.version}"
    return " ".join([exact, *(f"--hash={one}" for one in hashes if all(hashes))])


def _identity(entry: Locked) -> list[str]:
    """The hashes of an entry's files. A file without one is known by where it is."""
    by_place = f"{entry.url or entry.index} {entry.version}"
    return sorted(file.hash.removeprefix("sha256:") or file.url or by_place for file in entry.files) or [by_place]
