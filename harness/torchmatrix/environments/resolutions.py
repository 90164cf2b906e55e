"""Asks uv to resolve, unless its last answer must still hold or the index is out of reach."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from torchmatrix.core.credentials import without_credentials
from torchmatrix.core.files import digest
from torchmatrix.environments.index import Index
from torchmatrix.environments.index_cache import IndexCache
from torchmatrix.environments.platforms import Platform, this_platform
from torchmatrix.environments.uv import Uv, complaint, found_no_solution

DATED_LASTS = timedelta(hours=12)  # only a yank or a removal can change the past
_OUT_OF_REACH = re.compile(r"error sending request|timed out|timeout|server error|429 Too Many", re.I)
Files = Mapping[tuple[str, str], str]  # texts, by flag and file name


class Resolution(BaseModel):
    returncode: int
    stdout: str
    stderr: str
    marks: str

    @property
    def done(self) -> subprocess.CompletedProcess[str]:
        return subprocess.CompletedProcess([], self.returncode, self.stdout, self.stderr)


class Resolutions:
    def __init__(self, index: Index, uv: Uv, index_cache: IndexCache) -> None:
        self._index, self._uv, self._index_cache = index, uv, index_cache
        settings = index.settings
        sources = settings.default, settings.extra, settings.merged, settings.find_links
        self._setting = [without_credentials(str(sources)), this_platform(), version("uv")]
        self._setting += sorted(f"{n}={v}" for n, v in os.environ.items() if n.startswith(("UV_NO_B", "UV_ONLY_B")))
        # Folders of wheels ignore dates, and a page of links cannot be watched as a folder can.
        self._watchable = not any("://" in link and not link.startswith("file:") for link in settings.find_links)
        folders = (Path(link.removeprefix("file://")) for link in settings.find_links if self._watchable)
        self._linked = [
            (str(path), path.lstat().st_mtime_ns) for folder in folders for path in sorted(folder.glob("*"))
        ]

    def compile(
        self, arguments: Sequence[str], files: Files, dated_but_for: Collection[str] = (), **variables: str
    ) -> subprocess.CompletedProcess[str]:
        """`dated_but_for` says that a past date holds all packages still but these, whose pages are then watched."""
        key = f"lock-{digest(self._setting, arguments, list(files.values()), variables)}"
        kept = self._index_cache.get(Resolution, key)
        marks = digest([self._index.project(name).marks for name in sorted(set(dated_but_for))], self._linked)
        if kept and self._index.pages.down:
            self._index_cache.fall_back_on(key)
            return kept.done
        settled = dated_but_for and self._watchable and not any("@" in text for text in files.values())
        if (
            kept
            and settled
            and kept.marks == marks
            and datetime.now(UTC) - self._index_cache.given_at(key) < DATED_LASTS
        ):
            return kept.done
        done = self._ask(arguments, files, variables)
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

    def compile_for(
        self, platform: Platform | None, arguments: Sequence[str], files: Files, dated_but_for: Collection[str]
    ) -> subprocess.CompletedProcess[str]:
        """None is this machine."""
        if not platform:
            return self.compile(arguments, files, dated_but_for)
        arguments = [*arguments, "--python-platform", platform.for_wheels]
        return self.compile(arguments, files, dated_but_for, **platform.uv_variables)

    def _ask(
        self, arguments: Sequence[str], files: Files, variables: dict[str, str]
    ) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as folder:
            for (_, name), text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            paths = (word for flag, name in files for word in (flag, str(Path(folder, name))))
            return self._uv.run(
                "pip", "compile", "--no-header", "--python", sys.executable, *arguments, *paths, **variables
            )
