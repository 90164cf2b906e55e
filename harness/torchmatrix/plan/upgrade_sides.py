"""The cells on both sides of an upgrade."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from torchmatrix.environments.existing import Existing, examine, find_interpreter
from torchmatrix.environments.interpreters import minor_of
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.environments.variables import python_variables
from torchmatrix.environments.versions import VersionSpec
from torchmatrix.errors import UsageError, blaming
from torchmatrix.files import typed_path
from torchmatrix.modelfiles.pinned import pinned_in, public_version
from torchmatrix.plan.cells import Cell, exact_text
from torchmatrix.plan.choices import choices_for, one_release
from torchmatrix.plan.matrix import Matrix, parse_pin
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.variants import Variants, plan_around
from torchmatrix.report.wording import counted, versions_label


@dataclass
class Sides:
    """As --from and --to give them."""

    start: dict[str, VersionSpec] = field(default_factory=dict)
    listed: dict[str, str] = field(default_factory=dict)  # by files and interpreters; they apply where needed
    goal: dict[str, VersionSpec] = field(default_factory=dict)


def parse_sides(start: Sequence[str], goal: Sequence[str], matrix: Matrix) -> Sides:
    sides, lists = Sides(), []
    with blaming("--from"):
        for text in start:
            path = typed_path(text, Path.cwd())
            if path.exists() or "/" in text or text.endswith((".txt", ".toml", ".lock", ".yml", ".yaml")):
                sides.listed |= _listed_in(path)
                lists.append(text)
            else:
                _add(sides.start, text)
    with blaming("--to"):
        for text in goal:
            _add(sides.goal, text)
    for name in (sides.start.keys() | sides.goal.keys()) & matrix.flagged.keys():
        raise UsageError(f"{name} is named by --from or --to, and by another flag too. Drop that flag.")
    for name in sides.listed.keys() & {"torch", "torchvision", "python"} - matrix.flagged.keys():
        sides.start.setdefault(
            name, VersionSpec(sides.listed[name] if name == "python" else exact_text(sides.listed[name]))
        )
    if lists and not {"torch", "torchvision"} & {*sides.start, *matrix.flagged}:
        raise UsageError(f"--from: {lists[0]} pins no torch. Add the one that you use, like --from torch==2.5.1.")
    return sides


def plan_upgrade(sides: Sides, matrix: Matrix, tools: Toolbox) -> tuple[Plan, list[tuple[Cell, Cell]], str]:
    """The plan, its cells in pairs, and the upgrade in words."""
    as_of = matrix.settings.as_of
    start, goal = (
        {name: one_release(name, spec, as_of, tools) for name, spec in side.items()}
        for side in (sides.start, sides.goal)
    )
    plan = plan_around(matrix, start, tools)
    variants = Variants(tools, as_of, firm=matrix.flagged)
    variants.lock_to_suit(plan.cells, goal)
    while _pin_as_listed(plan.cells, sides.listed, tools):
        variants.lock_to_suit(plan.cells, goal)
    pairs = []
    for before in plan.cells:
        after = variants.vary(before, goal) if before.lock else variants.unheld(before, goal)
        if not before.lock or not after.lock or before.lock.key != after.lock.key:
            pairs.append((before, after))
            _place(before, after, goal)
    notes = plan.notes
    if not pairs:
        raise UsageError(
            f"No selected environment changes with {versions_label(goal)}: it is there already, or not needed."
        )
    if unmoved := len(plan.cells) - len(pairs):
        notes = [*notes, f"Left out {counted(unmoved, 'cell')} whose environment does not change."]
    title = ", ".join(
        f"{name} {' or '.join(dict.fromkeys(b.axes[name] for b, _ in pairs if name in b.axes)) or 'absent'} → {version}"
        for name, version in goal.items()
    )
    return dataclasses.replace(plan, cells=list(itertools.chain(*pairs)), notes=notes), pairs, title


def _add(side: dict[str, VersionSpec], text: str) -> None:
    for name, spec in parse_pin(text):
        if side.setdefault(name, spec) != spec:
            raise ValueError(f"{name} is given twice. An upgrade has one version of it on each side.")


def _listed_in(path: Path) -> dict[str, str]:
    if path.is_file() and path.suffix in (".txt", ".in", ".toml", ".lock", ".yml", ".yaml"):
        return pinned_in(path)
    if not path.exists():
        raise ValueError(f"There is no file {path}. Name a requirements file, an interpreter, or NAME==VERSION.")
    existing = Existing(find_interpreter(str(path), Path.cwd()), path.name)
    python, packages = examine(existing, python_variables(existing))
    return {name: public for name, v in packages.items() if (public := public_version(v))} | {
        "python": minor_of(python)
    }


def _pin_as_listed(cells: Sequence[Cell], listed: Mapping[str, str], tools: Toolbox) -> bool:
    """Pins what the environments turn out to contain, since a list also has packages that no index knows."""
    changed = False
    for cell in cells:
        contained = [name for name in (cell.lock.packages if cell.lock else ()) if name in listed]
        if any(
            name not in cell.choices and Version(cell.versions[name]) != Version(listed[name]) for name in contained
        ):
            changed = True
            for name in set(contained) - cell.choices.keys():
                cell.choices[name] = choices_for(name, [VersionSpec(exact_text(listed[name]))], "today", tools)[0]
    return changed


def _place(before: Cell, after: Cell, goal: Mapping[str, str]) -> None:
    """Tells the two apart by what was asked to move, and makes the first one context."""
    before.axes |= {name: before.versions[name] for name in goal if name in before.versions}
    if "python" in goal and before.lock:
        before.axes["python"] = minor_of(before.lock.python)
    before.choices["torch"] = dataclasses.replace(before.choices["torch"], selected=False)
    # Two starting points may lead to one goal, and each needs an id of its own.
    after.upgraded_from = before.id
