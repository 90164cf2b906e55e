"""Calls uv with the user's index settings, and without those that would change a lock."""

import contextlib
import copy
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import tomli_w
import uv
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from torchmatrix.core.credentials import without_credentials, without_secrets
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.index.logins import given_login, with_login
from torchmatrix.environments.index.settings import IndexSettings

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
        """uv's copy of an index page may predate a release. Refreshing them all would download every wheel again."""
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
