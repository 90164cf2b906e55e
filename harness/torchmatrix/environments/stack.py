"""What an environment is asked to hold, and what that resolves to."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

from torchmatrix.environments.existing import Existing
from torchmatrix.files import digest

AsOf = date | Literal["era", "today"]


@dataclass(frozen=True)
class Stack:
    pins: tuple[tuple[str, str], ...]  # exact versions; they constrain, and install nothing
    requirements: tuple[str, ...]
    backend_package: str | None  # the requirement among them that is the back end itself
    as_of: AsOf
    pythons: str = ""  # those to choose from, when none is named


@dataclass(frozen=True)
class Lock:
    python: str
    packages: dict[str, str]
    files: dict[str, list[str]]  # hashes, so that another build of one version is another lock
    download_bytes: dict[str, int]
    requirements: list[str]  # one exact line a package
    uv_options: list[str]  # which files uv may choose from
    day: date | None
    notes: list[str]
    existing: Existing | None = None  # then it only records what is there

    @cached_property
    def key(self) -> str:
        return digest(self.python, self.packages, self.files, *filter(None, [self.existing]))
