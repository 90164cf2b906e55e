"""For each model and back end, the newest stack that works."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from torchmatrix.analysis.wording import backend_label
from torchmatrix.core.packages import comes_with_torch
from torchmatrix.core.records import CellResult


@dataclass(frozen=True)
class Working:
    model: str
    backend: str
    cell: CellResult | None  # it only converted, if none passed
    newer_fail: bool


def newest_working(cells: Sequence[CellResult]) -> list[Working]:
    lines: dict[tuple[str, ...], list[CellResult]] = {}
    for cell in cells:
        lines.setdefault(cell.line, []).append(cell)
    return list(map(_best_of, lines.values()))


def requirements(packages: Mapping[str, str], python: str | None) -> str:
    """Without torch's CUDA libraries, which it names itself where it needs them."""
    lines = (f"{name}=={version}" for name, version in packages.items() if not comes_with_torch(name))
    return "\n".join([f"# Python {python}", *lines])


def _best_of(line: Sequence[CellResult]) -> Working:
    ran = [cell for cell in line if cell.packages]
    axes = list(dict.fromkeys(["torch", *(name for cell in ran for name in cell.axes if name != "python")]))

    def age(cell: CellResult) -> list[Version]:
        return [*(Version(cell.axes.get(name, "0")) for name in axes), Version(cell.python or "0")]

    good = [cell for cell in ran if cell.status in ("pass", "converted") and not cell.flaky]
    best = max(good, key=lambda cell: (cell.status == "pass", age(cell)), default=None)
    newer_fail = any(cell.failed and (not best or age(cell) > age(best)) for cell in ran)
    first = line[0]
    return Working(first.model, backend_label(first.backend_title, first.options, first.place), best, newer_fail)
