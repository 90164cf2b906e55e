"""The cells on both sides of an upgrade."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from torchmatrix.analysis.wording import counted, versions_label
from torchmatrix.config.matrix import Matrix, parse_pin
from torchmatrix.config.values import OWN_AXES
from torchmatrix.core.errors import HarnessError, UsageError, for_flag
from torchmatrix.core.files import typed_path
from torchmatrix.core.versions import VersionSpec
from torchmatrix.environments.existing import Existing, find_interpreter
from torchmatrix.environments.interpreters import minor_of
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.modelfiles.pinned import public_version, versions_in
from torchmatrix.plan.cells import Cell, exact_text
from torchmatrix.plan.choices import choices_for, one_release
from torchmatrix.plan.planner import Plan, lock_of
from torchmatrix.plan.required import check_required
from torchmatrix.plan.variants import Variants, moved_too, plan_around


@dataclass
class Sides:
    """As --from and --to give them."""

    start: dict[str, VersionSpec] = field(default_factory=dict)
    listed: dict[str, set[str]] = field(default_factory=dict)  # specifiers from files, which apply where needed
    goal: dict[str, VersionSpec] = field(default_factory=dict)


def parse_sides(start: Sequence[str], goal: Sequence[str], matrix: Matrix) -> Sides:
    sides, lists = Sides(), []
    with for_flag("--from"):
        for text in start:
            path = typed_path(text, Path.cwd())
            if path.exists() or "/" in text or text.endswith((".txt", ".toml", ".lock", ".yml", ".yaml")):
                sides.listed |= _listed_in(path)
                lists.append(text)
            else:
                _add(sides.start, text)
    with for_flag("--to"):
        for text in goal:
            _add(sides.goal, text)
    for name in (sides.start.keys() | sides.goal.keys()) & matrix.flagged.keys():
        raise UsageError(f"{name} is named by --from or --to, and by another flag too. Drop that flag.")
    in_matrix = {*matrix.settings.pins, *(name for entry in matrix.settings.torch for name in entry.pins)}
    for name in sides.listed.keys() & {*OWN_AXES, *in_matrix} - {*matrix.flagged, *sides.start}:
        if (spec := _listed_spec(name, sides.listed)).text[0] not in "<>!~":
            sides.start[name] = spec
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
    possible = [cell for cell in plan.cells if cell.lock]
    while _pin_as_listed(possible, sides.listed, tools):
        variants.lock_to_suit(possible, goal)
    for cell in (cell for cell in possible if not cell.lock):  # not `unavailable`, since the user has it
        cell.problem = HarnessError(f"The versions of --from could not be installed together. {cell.problem}")
    pairs = []
    for before in plan.cells:
        after = variants.vary(before, goal) if before.lock else variants.unheld(before, goal)
        if not before.lock or not after.lock or before.lock.key != after.lock.key:
            pairs.append((before, after))
            _place(before, after, goal)
    if not pairs:
        raise UsageError(
            f"No selected environment changes with {versions_label(goal)}: it is there already, or not needed."
        )
    # --from and --to choose versions as flags do.
    scope = matrix.scope.model_copy(update={"flags": [*matrix.scope.flags, *goal]})
    notes = plan.notes + check_required(
        dataclasses.replace(matrix, scope=scope), [*plan.cells, *itertools.chain(*pairs)], tools
    )
    on_other_pythons = (after for before, after in pairs if before.lock and after.lock and "python" not in goal)
    notes += dict.fromkeys(
        n for cell in on_other_pythons if cell.lock for n in cell.lock.notes if n.startswith("Python moves")
    )
    if unmoved := len(plan.cells) - len(pairs):
        notes = [*notes, f"Left out {counted(unmoved, 'cell')} whose environment does not change."]
    title = ", ".join(
        f"{name} {' or '.join(dict.fromkeys(b.axes[name] for b, _ in pairs if name in b.axes)) or 'absent'} → {version}"
        for name, version in goal.items()
    )
    return dataclasses.replace(plan, cells=list(itertools.chain(*pairs)), notes=notes), pairs, title


def forced_moves(pairs: Sequence[tuple[Cell, Cell]], sides: Sides) -> dict[str, list[str]]:
    moves = [moved_too(before, after, sides.goal) for before, after in pairs if before.lock and after.lock]
    names = sorted({name for moved in moves for name in moved})
    return {name: list(dict.fromkeys(str(moved[name][1]) for moved in moves if name in moved)) for name in names}


def _add(side: dict[str, VersionSpec], text: str) -> None:
    if re.fullmatch(r"[\d.]+|latest", text):
        raise ValueError(f"Name the package too, like torch=={text}.")
    for name, spec in parse_pin(text):
        if side.setdefault(name, spec) != spec:
            raise ValueError(f"{name} is given twice. An upgrade has one version of it on each side.")


def _listed_in(path: Path) -> dict[str, set[str]]:
    if path.is_file() and path.suffix in (".txt", ".in", ".toml", ".lock", ".yml", ".yaml"):
        return versions_in(path)
    if not path.exists():
        raise ValueError(f"There is no file {path}. Name a requirements file, an interpreter, or NAME==VERSION.")
    existing = Existing(find_interpreter(str(path), Path.cwd()), path.name)
    lock = lock_of(existing)
    python, packages = lock.python, lock.packages
    found = {name: {f"=={public}"} for name, version in packages.items() if (public := public_version(version))}
    return found | {"python": {f"=={minor_of(python)}.*"}}


def _listed_spec(name: str, listed: Mapping[str, set[str]]) -> VersionSpec:
    specifier, *others = sorted(listed[name])
    if others:
        raise UsageError(
            f"--from: the file has {name}{specifier} and {name}{others[0]}. "
            f"Say which you use, with --from {name}==VERSION."
        )
    if exact := re.fullmatch(r"===?([\w.!]*\w)", specifier):
        return VersionSpec(exact_text(exact[1]))
    return VersionSpec(line[1] if (line := re.fullmatch(r"==(\d+\.\d+)\.\*", specifier)) else specifier)


def _pin_as_listed(cells: Sequence[Cell], listed: Mapping[str, set[str]], tools: Toolbox) -> bool:
    """Pins what the environments turn out to contain, since a list also has packages that no index knows."""
    changed = False
    for cell in cells:
        contained = listed.keys() & (cell.lock.packages if cell.lock else ())
        specs = {name: _listed_spec(name, listed) for name in sorted(contained - cell.choices.keys())}
        if unmet := [name for name, spec in specs.items() if not spec.matches(Version(cell.versions[name]))]:
            changed = True
            for name, spec in specs.items():  # the exact ones too, or these might push them away
                if name in unmet or spec.is_exact:
                    cell.choices[name] = choices_for(name, [spec], "today", tools)[-1]
    return changed


def _place(before: Cell, after: Cell, goal: Mapping[str, str]) -> None:
    """Tells the two apart by what was asked to move, and makes the first one context."""
    before.axes |= {name: before.versions[name] for name in goal if name in before.versions}
    if "python" in goal and before.lock:
        before.axes["python"] = minor_of(before.lock.python)
    before.choices["torch"] = dataclasses.replace(before.choices["torch"], selected=False)
    # Two starting points may lead to one goal, and each needs an id of its own.
    after.upgraded_from = before.id
