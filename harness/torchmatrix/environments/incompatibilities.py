"""The known incompatibilities that packages' metadata does not declare, from incompatibilities.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement


@dataclass(frozen=True)
class Rule:
    when: tuple[Requirement, ...]
    needs: Requirement
    reason: str
    add: bool

    def is_broken_by(self, packages: Mapping[str, str]) -> bool:
        applies = all(_holds(condition, packages) for condition in self.when)
        return applies and (self.add or self.needs.name in packages) and not _holds(self.needs, packages)


def _holds(requirement: Requirement, packages: Mapping[str, str]) -> bool:
    version = packages.get(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def needs_wheel_overrides() -> dict[str, bool]:
    """Whether each of these packages needs a wheel, where its files on an index would mislead."""
    return dict(_table()["needs_wheel"])


def wheels_from_elsewhere() -> list[str]:
    return [name for name, needs_wheel in needs_wheel_overrides().items() if needs_wheel]


@cache
def rules() -> tuple[Rule, ...]:
    return tuple(
        Rule(tuple(map(Requirement, rule["when"])), Requirement(rule["needs"]), rule["reason"], rule.get("add", False))
        for rule in _table()["rule"]
    )
