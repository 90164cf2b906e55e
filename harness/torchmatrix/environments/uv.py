"""Calls uv with the user's index settings, and writes the files that tell it what to resolve."""

import contextlib
import copy
import dataclasses
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
import uv
from packaging.requirements import Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from torchmatrix.core.credentials import without_credentials, without_secrets
from torchmatrix.core.packages import package_name
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.index.access import given_login, with_login
from torchmatrix.environments.index.settings import IndexSettings, IndexUrl
from torchmatrix.modelfiles.locks.project_lock import Table

FIND_LINKS = "--find-links="  # followed by a page of PyTorch's or NVIDIA's index
# Either replaced by IndexSettings, or meant for the user's own project and not for our environments.
_NOT_INHERITED = (
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_CONSTRAINT",
    "UV_OVERRIDE",
    "UV_EXCLUDE",
    "UV_EXCLUDE_NEWER",
    "UV_PRERELEASE",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_MANAGED_PYTHON",
    "UV_TORCH_BACKEND",
    "UV_COMPILE_BYTECODE",
    "UV_WORKING_DIR",
    "UV_PROJECT",
    "VIRTUAL_ENV",
    "PYTHONPATH",
)
# uv's verdict on a package that it could not even ask about.
_UNREACHED = re.compile(r"could not be queried|\b40[13] (Unauthorized|Forbidden)|network was disabled", re.I)
_NO_SUCH_VERSION = re.compile(r"there is no version of ([\w.-]+)")
_NO_UPLOAD_TIME = re.compile(r"`?([^\s`]+)`? is missing an upload date")
PROJECT = "torchmatrix-cell"  # in uv's messages, what requires the packages that have a home
OVERRIDES, EXCLUSIONS = "override-dependencies", "exclude-dependencies"


class Uv:
    def __init__(self, settings: IndexSettings, downloads: Path) -> None:
        self._settings = settings
        self.owns_cache = "UV_CACHE_DIR" not in os.environ
        inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        # Beside the environments by default, because hard links do not cross file systems.
        cache = Path(os.environ.get("UV_CACHE_DIR", downloads)).absolute()
        if named := inherited.get("UV_CONFIG_FILE"):
            inherited["UV_CONFIG_FILE"] = str(Path(named).absolute())
        self._environment = inherited | {"UV_CACHE_DIR": str(cache), "NO_COLOR": "1"}

    def with_settings(self, settings: IndexSettings) -> "Uv":
        other = copy.copy(self)
        other._settings = settings
        return other

    def run(self, *arguments: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs uv, and again with fresh pages of the packages that it misses. Refreshing all would refetch wheels."""
        done, refreshed = self._run(arguments, variables), set[str]()
        while found_no_solution(done) and (stale := {*_NO_SUCH_VERSION.findall(complaint(done))} - refreshed):
            refreshed |= stale
            flags = (f"--refresh-package={name}" for name in sorted(refreshed))
            again = self._run((*arguments[:2], *flags, *arguments[2:]), variables)
            if not again.returncode or found_no_solution(again):  # or the index is out of reach
                done = again
        return done

    def _run(self, arguments: tuple[str | Path, ...], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
        variables = self._settings.uv_variables() | variables
        if links := link_options(arguments):  # as a variable, since they may need a password
            signed = (self._signed(link.removeprefix(FIND_LINKS)) for link in links)
            variables["UV_FIND_LINKS"] = ",".join([*self._settings.find_links, *signed])
            arguments = tuple(word for word in arguments if word not in links)
        with contextlib.ExitStack() as files:
            if table := self._settings.uv_file():
                config = files.enter_context(tempfile.NamedTemporaryFile(suffix=".toml"))  # only its owner can read it
                tomli_w.dump(table, config.file)
                config.flush()
                variables["UV_CONFIG_FILE"] = config.name
            # From the root folder, where no project's overrides and constraints apply.
            done = run_tool([uv.find_uv_bin(), *arguments], self._environment | variables, cwd=Path("/"))
        done.stderr = without_secrets(done.stderr)
        return done

    def _signed(self, page: str) -> str:
        vendor = next((one for one in self._settings.vendors if page.startswith(without_credentials(one.url))), None)
        return with_login(page, given_login(vendor)) if vendor else page


def link_options(arguments: Iterable[str | Path]) -> list[str]:
    return [word for word in map(str, arguments) if word.startswith(FIND_LINKS)]


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    """uv's error on one line, without the warnings before it."""
    _, found, error = done.stderr.partition("error: ")
    text = error if found else done.stderr
    return " ".join(text.replace("cause: ", "").split())[:1500] or f"uv exited with {done.returncode}"


def found_no_solution(done: subprocess.CompletedProcess[str]) -> bool:
    return "No solution found" in complaint(done) and not _UNREACHED.search(done.stderr)


def met_without_dates(done: subprocess.CompletedProcess[str]) -> set[str]:
    """The packages of which a date ruled out some file, for want of an upload time."""
    names: set[str] = set()
    for file in _NO_UPLOAD_TIME.findall(done.stderr):
        with contextlib.suppress(ValueError):
            names.add((parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[0])
    return names


@dataclass(frozen=True)
class Request:
    """What uv is asked to resolve."""

    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)  # uv keeps what it can of these
    pins: Mapping[str, str] = field(default_factory=dict)  # they are among the constraints, and say whose builds
    # uv takes these versions as they are, and asks no index about them. It knows none of their dependencies.
    placeholders: Mapping[str, str] = field(default_factory=dict)
    homes: Mapping[str, IndexUrl] = field(default_factory=dict)  # it is required, and from that index alone
    settings: Table = field(default_factory=dict)  # a project's overrides and exclusions

    @property
    def from_urls(self) -> set[str]:
        return {package_name(text) for text in (*self.requirements, *self.overrides) if Requirement(text).url}

    def without_overrides_at_homes(self) -> "Request":
        """Turns each override of a package with a home into exclusions, or uv would ignore that home."""
        listed = [*self.overrides, *self.settings.get(OVERRIDES, [])]
        homed = [text for text in listed if isinstance(text, str) and package_name(text) in self.homes]
        if not homed:
            return self
        names = sorted(set(map(package_name, homed)))
        exclusions = excluded(names, {*self.preferred, *self.pins, *map(package_name, self.requirements)})
        settings = self.settings | {
            OVERRIDES: [one for one in self.settings.get(OVERRIDES, []) if one not in homed],
            EXCLUSIONS: [*self.settings.get(EXCLUSIONS, []), *exclusions],
        }
        overrides = tuple(text for text in self.overrides if text not in homed)
        return dataclasses.replace(
            self, requirements=(*self.requirements, *homed), overrides=overrides, settings=settings
        )

    def write(self, folder: Path) -> list[str | Path]:
        """Writes the request's files, and returns the arguments that name them."""
        placeholders = [f"{n} @ {_write_placeholder(folder, n, v).as_uri()}" for n, v in self.placeholders.items()]
        packages = [{"name": name, "version": version} for name, version in self.preferred.items()]
        texts = {
            "constraints.txt": "\n".join([*self.constraints, *placeholders]),
            "overrides.txt": "\n".join(self.overrides),
            "pylock.toml": tomli_w.dumps({"lock-version": "1.0", "created-by": "torchmatrix", "packages": packages}),
            "requirements.in": "\n".join(self.requirements),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        flags = ("--constraints", "--overrides", "--output-file", "--")
        arguments: list[str | Path] = [
            word for flag, name in zip(flags, texts, strict=True) for word in (flag, folder / name)
        ]
        return [*arguments, write_homes(folder, self.homes)] if self.homes else arguments


def excluded(names: list[str], dependents: Collection[str]) -> list[Table]:
    """Entries for uv's `exclude-dependencies`, by which it ignores what those dependents ask of these packages."""
    return [{"package": {"name": dependent}, "dependencies": names} for dependent in sorted(dependents) if names]


def sources_table(homes: Mapping[str, IndexUrl]) -> Table:
    """The homes as a `tool.uv` table, which is the only place where uv can be told one package's index."""
    labels = {index: index.name or f"source-{number}" for number, index in enumerate(dict.fromkeys(homes.values()), 1)}
    entries = [
        {**(index.options or {}), "name": label, "url": index.url, "explicit": True} for index, label in labels.items()
    ]
    return {"sources": {name: {"index": labels[index]} for name, index in homes.items()}, "index": entries}


def without_dates(homes: Mapping[str, IndexUrl]) -> list[str]:
    """Options that lift the date for packages from a mirror of PyTorch's index, which has no upload times."""
    return [f"--exclude-newer-package={name}=false" for name, index in homes.items() if index.for_builds]


def write_homes(folder: Path, homes: Mapping[str, IndexUrl]) -> Path:
    """Writes a project that requires each package from its index. It may hold passwords: use a private folder."""
    signed = {
        n: dataclasses.replace(one, url=with_login(one.url, given_login(one)), name=None) for n, one in homes.items()
    }
    table = sources_table(signed)
    project = {
        "project": {"name": PROJECT, "version": "0", "dependencies": list(homes)},
        "tool": {"uv": table},
    }
    path = folder / "pyproject.toml"
    path.write_text(tomli_w.dumps(project), encoding="utf-8")
    return path


def _write_placeholder(folder: Path, name: str, version: str) -> Path:
    """Writes a wheel with nothing in it."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
