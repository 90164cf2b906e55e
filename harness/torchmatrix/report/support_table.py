"""The supported range as a strip of releases, and as a Markdown table to paste into a project's own docs."""

from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from torchmatrix.core.escaping import escape_markdown, printable
from torchmatrix.judge.wording import STATUSES
from torchmatrix.records.diagnoses import Support


def support_table(support: Support) -> list[str]:
    """A row for each model and back end, and a column for each release that was run."""
    releases = sorted({release for row in support.rows for release in row.statuses}, key=Version)
    ranges = [] if support.declared else [f"Works with {support.package}"]
    rows = [["Model", "Back end", *ranges, *(f"{support.package} {r}" if support.declared else r for r in releases)]]
    rows.append(["---"] * len(rows[0]))
    for row in support.rows:
        names = (escape_markdown(" ".join(printable(name).split())) for name in (row.model, row.backend))
        specifier = [f"`{row.specifier}`" if row.specifier else "none"] if ranges else []
        statuses = (row.statuses.get(release) for release in releases)
        rows.append([*names, *specifier, *(f"{STATUSES[one][0]} {one}" if one else "" for one in statuses)])
    return [f"| {' | '.join(cells)} |" for cells in rows]


@dataclass(frozen=True)
class Release:
    version: str
    verdict: Literal["works", "fails", "no answer"]
    was_run: bool


def release_strip(support: Support) -> list[Release]:
    """Oldest first."""
    releases = [
        *(Release(version, "works", True) for version in support.works),
        *(Release(version, "fails", True) for version in support.fails),
        *(Release(version, "no answer", True) for version in support.no_answer),
        *(Release(version, "works", False) for version in support.inferred_to_work),
        *(Release(version, "fails", False) for version in support.inferred_to_fail),
    ]
    return sorted(releases, key=lambda release: Version(release.version))
