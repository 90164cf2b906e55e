"""Finds the package behind a change, by swapping packages between its two sides."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from torchmatrix.analysis.search import boundary, next_probe
from torchmatrix.diagnosis.lab import Case, Tried, trial_of
from torchmatrix.environments.interpreters import minor_of
from torchmatrix.environments.locking import package_name
from torchmatrix.environments.stack import BorrowedSource
from torchmatrix.plan.cells import RELEASED_WITH_TORCH, Cell
from torchmatrix.plan.variants import moved_too
from torchmatrix.report.wording import moved_label, outcome_label, versions_label
from torchmatrix.worker.protocol import Probe

_TIED_TO_TORCH = RELEASED_WITH_TORCH[1:]  # their compiled ops load beside one torch only


@dataclass(frozen=True)
class Swap:
    """One package's versions, each tried on the other side."""

    package: str
    taken_out: Tried  # the failing side, with the other's version
    put_in: Tried  # the other side, with the failing one's
    moved_both_ways: frozenset[str]

    @property
    def flips(self) -> int:
        return (self.taken_out.shows is False) + (self.put_in.shows is True)

    @property
    def clears_it(self) -> bool:
        return not self.flips and (self.taken_out.shows is True or self.put_in.shows is False)


def blame(case: Case) -> None:
    if not case.other:
        if not any(said.topic == "Cause" for said in case.diagnosis.statements):
            case.say("Cause", "Not confirmed: no version without this failure was run. Add one, or use `bisect`.")
    elif case.cell.existing or case.other.existing:
        case.say("Cause", "Not confirmed: an existing environment is used as it is, so no package can be swapped.")
    else:
        _Inquiry(case, case.other).conclude()


class _Inquiry:
    def __init__(self, case: Case, other: Cell) -> None:
        self._case = case
        self._failing, self._other = case.cell, other
        self._differing = list(moved_too(other, case.cell, ()))
        self._swap = functools.cache(self._try_swap)

    def conclude(self) -> None:
        case, best = self._case, None
        for package in self._suspects():
            swap = self._swap(package)
            if swap.flips > (best.flips if best else 0):
                best, case.diagnosis.blame = swap, package
            if swap.flips == 2 and not self._doubts(swap):
                best, case.diagnosis.blame = swap, package
                break
        if not best:
            differing = ", ".join(self._differing) or "no package that both have"
            case.say("Cause", f"Not confirmed: no swap that ran changed the outcome. The sides differ in {differing}.")
            return
        doubts = self._doubts(best) if best.flips == 2 else []
        but = f" But it could not be separated from {', '.join(doubts)}." if doubts else ""
        if best.flips == 2 and not doubts:
            but = self._repeat(best)
            case.diagnosis.confirmed = not but
        opening = "{}. Confirmed:" if case.diagnosis.confirmed else "Perhaps {}. Not confirmed:"
        case.say("Cause", f"{opening.format(self._versions(best.package))} {_both_ways(best)}{but}")

    def _repeat(self, swap: Swap) -> str:
        """A failure that comes and goes would confirm any package, one time in four."""
        first = [swap.taken_out, swap.put_in]
        again = self._case.attempt_all([trial_of(t.cell, f"{t.cell.purpose}, again") for t in first], fresh=True)
        for one, other in zip(first, again, strict=True):
            if one.shows != other.shows:
                self._case.diagnosis.flaky = self._case.closed = other.result.status != "error"
                return f" But on {other.cell.purpose}, the model {outcome_label(other.result)}."
        return ""

    def _suspects(self) -> Iterator[str]:
        """The likely ones, and then whichever of the rest halving points to."""
        cell, before = self._failing, self._other
        likely = [
            (self._case.diagnosis.source or "").partition("/")[0],
            *(name for name in cell.axes if cell.axes[name] != before.axes.get(name)),
            *map(package_name, cell.requirements),
            *("numpy", "python"),
        ]
        yield from (name for name in dict.fromkeys(likely) if name in self._differing)
        rest = [name for name in self._differing if name not in likely]
        answers: dict[int, bool | None] = {0: True}
        while rest[1:] and (count := next_probe(answers, [len(rest)])):
            variant = self._case.lab.variants.vary(
                cell, {n: before.versions[n] for n in rest[:count]}, swap_with=before
            )
            answers[count] = self._case.attempt(
                variant, f"with the {', '.join(rest[:count])} of {_side(before, cell)}"
            ).shows
        if ends := boundary(answers):
            rest = rest[slice(*ends)]
        if answers.get(len(rest)) is not True or ends:
            yield from rest

    def _doubts(self, swap: Swap) -> list[str]:
        """Whatever came along in both directions, and has not been cleared by itself."""
        doubts, ops = [], self._case.smallest.result.clues.op_packages
        kept_source = all(tried.cell.lock and tried.cell.lock.borrowed for tried in (swap.put_in, swap.taken_out))
        for name in sorted(swap.moved_both_ways):
            tied, runs = name in _TIED_TO_TORCH, self._runs_code_of(name)
            if (not tied or (runs and not kept_source)) and not self._swap(name).clears_it:
                doubts.append(name)
            elif tied and (runs if ops is None else name in ops):
                doubts.append(f"the compiled ops of {name}")
        return doubts

    def _runs_code_of(self, package: str) -> bool:
        clues = self._case.whole.result.clues
        return clues.files is None or package in [*clues.built_by, *(file.partition("/")[0] for file in clues.files)]

    def _try_swap(self, package: str) -> Swap:
        """Each direction takes the first way that can tell."""
        sides = [(self._failing, self._other, False), (self._other, self._failing, True)]
        ways = {flip: self._ways(base, giver, package) for base, giver, flip in sides}
        best: dict[bool, Tried] = {}
        while waiting := {flip: cell for flip, left in ways.items() if (cell := next(left, None))}:
            for flip, tried in zip(waiting, self._case.attempt_all(list(waiting.values())), strict=True):
                if flip not in best or best[flip].shows is None:
                    best[flip] = tried
                if tried.shows is not None:
                    del ways[flip]
        moved = [moved_too(base, best[flip].cell, [package]) if best[flip].cell.lock else {} for base, _, flip in sides]
        return Swap(package, best[False], best[True], frozenset(moved[0].keys() & moved[1].keys()))

    def _ways(self, base: Cell, giver: Cell, package: str) -> Iterator[Cell]:
        side = _side(base, giver)
        for cell, description in self._environments(base, giver, package):
            yield trial_of(cell, f"{side} with {description}")
            if self._case.part and cell.lock:  # the rest of the model may be what does not run there
                yield trial_of(cell, f"only `{self._case.part}`, on {side} with {description}", Probe(self._case.part))

    def _environments(self, base: Cell, giver: Cell, package: str) -> Iterator[tuple[Cell, str]]:
        version = giver.versions[package]
        source = (self._case.diagnosis.source or "").rpartition(":")[0]
        if package in _TIED_TO_TORCH:
            yield _borrowing(base, giver, package), f"the Python source of {package} {version}"
            if source.startswith(f"{package}/"):
                yield _borrowing(base, giver, package, source), f"only {source} of {package} {version}"
        wanted = {package: minor_of(version) if package == "python" else version}
        if package == "torch":
            wanted |= {name: giver.versions[name] for name in _TIED_TO_TORCH if name in self._differing}
        variant = self._case.lab.variants.vary(base, wanted, swap_with=giver)
        moved = moved_too(base, variant, [package]) if variant.lock else {}
        description = f"{package} {version}{moved_label(moved)}"
        tied = [name for name in _TIED_TO_TORCH if name in moved]
        used = list(filter(self._runs_code_of, tied))
        if len(used) == 1:
            kept = f"{description}, but still the Python source of {used[0]} {base.versions[used[0]]}"
            yield _borrowing(variant, base, used[0]), kept
        yield variant, description + f", running no code of {' or '.join(tied)}" * bool(tied and not used)

    def _versions(self, package: str) -> str:
        ends = [self._other.versions[package], self._failing.versions[package]]
        return "{} {} → {}".format(package, *(ends[::-1] if self._case.diagnosis.kind == "fixed" else ends))


def _side(cell: Cell, other: Cell) -> str:
    own = versions_label({name: v for name, v in cell.axes.items() if other.axes.get(name) != v})
    return f"the {own or 'earlier'} side"


def _borrowing(cell: Cell, giver: Cell, package: str, only: str | None = None) -> Cell:
    assert cell.lock
    assert giver.lock
    source = BorrowedSource(package, giver.versions[package], giver.lock.exact[package], only)
    return dataclasses.replace(cell, lock=dataclasses.replace(cell.lock, borrowed=source))


def _both_ways(swap: Swap) -> str:
    told = {True: "has the failure", False: "is free of it", None: "could not tell"}
    return "; ".join(f"{tried.cell.purpose} {told[tried.shows]}" for tried in (swap.put_in, swap.taken_out)) + "."
