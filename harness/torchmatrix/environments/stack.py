"""What an environment is asked to hold, and what that resolves to."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

from torchmatrix.core.files import digest
from torchmatrix.core.packages import comes_with_torch
from torchmatrix.environments.existing import Existing
from torchmatrix.environments.platforms import Platform
from torchmatrix.modelfiles.project_lock import ProjectLock

AsOf = date | Literal["era", "today"]


@dataclass(frozen=True)
class Stack:
    pins: tuple[tuple[str, str], ...]  # exact versions; they constrain, and install nothing
    requirements: tuple[str, ...]
    backend_package: str | None  # the requirement among them that is the back end itself
    as_of: AsOf
    pythons: str = ""  # those to choose from, when none is named
    held: tuple[tuple[str, str], ...] = ()  # versions that move only if they must
    insisted: tuple[tuple[str, str], ...] = ()  # those among them that may not; unlike pins, they override no rule
    overriding: bool = False  # the pins stand, whatever other packages say of them
    allowed_pythons: tuple[str, ...] | None = None  # the project's; unlike `pythons`, no other is a last resort
    project_lock: ProjectLock | None = None  # `follow_lock` turns it into the next three
    locked: tuple[tuple[str, str], ...] = ()  # specifiers
    undated: tuple[str, ...] = ()  # the packages that the date does not hold back
    is_as_shipped: bool = False  # the locked versions are what the team runs, so they override our rules
    forced: tuple[str, ...] = ()  # requirements that replace any other on their package
    limits: tuple[str, ...] = ()  # constraints that the locker has found it needs

    @property
    def above_rules(self) -> set[str]:
        return {name for name, _ in (*self.pins, *(self.locked if self.is_as_shipped else ()))}


@dataclass(frozen=True)
class BorrowedSource:
    """Another release's Python files, laid over a package whose compiled part is tied to its torch."""

    package: str
    version: str
    requirement: str
    only: str | None = None  # one file, below site-packages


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
    held: bool = False  # then its date alone would not give it again
    undated: tuple[str, ...] = ()  # those that may be younger than `day`
    unlocked: tuple[str, ...] = ()  # the packages that the project's lock file has no version for
    borrowed: BorrowedSource | None = None
    from_source: tuple[str, ...] = ()  # the packages that have no wheel
    platform: Platform | None = None  # set if it is for another target, or for `plan --platform`

    @property
    def exact(self) -> dict[str, str]:
        """A portable requirement for each package."""
        lines = (line.partition(" --hash")[0].replace("===", "==") for line in self.requirements)
        return {name: line for name, line in zip(self.packages, lines, strict=True) if not comes_with_torch(name)}

    @cached_property
    def key(self) -> str:
        return digest(
            self.python, self.packages, self.files, *filter(None, [self.existing, self.borrowed, self.platform])
        )
