"""Resolves a stack at the versions of a project's lock file, and fills in what that lacks."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

from torchmatrix.core.errors import Unavailable, UsageError
from torchmatrix.core.packages import RELEASED_WITH_TORCH, comes_with_torch, package_name
from torchmatrix.environments.incompatibilities import rules
from torchmatrix.environments.stack import Lock, Stack

Resolve = Callable[[Stack], Lock]


def follow_lock(stack: Stack, python: str, resolve: Resolve) -> Lock:
    """Where a pin departs from the lock file, its other versions move if they must. Otherwise they never do."""
    assert stack.project_lock
    label, listed, pins = stack.project_lock.label, stack.project_lock.specifiers_for(python), dict(stack.pins)
    departing = {name for name, version in pins.items() if not stack.project_lock.allows(name, version, python)}
    free = {*pins, *(RELEASED_WITH_TORCH if "torch" in departing else ())}
    locked = {name: min(found) for name, found in listed.items() if len(found) == 1 and name not in free}
    plain = dataclasses.replace(stack, project_lock=None, undated=(*stack.undated, *locked))
    held = tuple((name, version) for name, version in stack.held if name not in locked)
    firm = dataclasses.replace(plain, locked=tuple(locked.items()), is_as_shipped=not departing, held=held)
    try:
        lock = _best_of(firm, resolve)
    except Unavailable as refusal:
        if not departing:
            raise Unavailable(f"With the versions of {label}: {refusal}") from None
        lock = _loosened(dataclasses.replace(plain, held=held), locked, resolve)
    for name in lock.packages.keys() & listed.keys() - free - locked.keys():
        raise UsageError(
            f"{label} has {' and '.join(name + text for text in sorted(listed[name]))} for this platform. "
            f"Say which you use, with --pin {name}==VERSION, or with --from and --to in an upgrade."
        )
    return _described(lock, stack, locked)


def _loosened(stack: Stack, locked: Mapping[str, str], resolve: Resolve) -> Lock:
    """What has to leave the lock file's version gets one of the pins' own day."""
    exact = {name: text[2:] for name, text in locked.items() if text.startswith("==") and "*" not in text}
    stack = dataclasses.replace(stack, held=(*stack.held, *exact.items()))
    lock = _best_of(stack, resolve)
    staying = tuple(name for name in stack.undated if lock.packages.get(name) == exact.get(name))
    return _best_of(dataclasses.replace(stack, undated=staying), resolve)


def _best_of(stack: Stack, resolve: Resolve) -> Lock:
    """The first in which no package of our own choosing is known to clash with a locked one."""
    locks, refusals = [], []
    for attempt in _attempts(stack):
        try:
            locks.append(resolve(attempt))
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        ours = locks[-1].packages.keys() - stack.above_rules
        broken = (rule for rule in rules() if rule.is_broken_by(locks[-1].packages))
        if not any(condition.name in ours for rule in broken for condition in rule.when):
            return locks[-1]
    if not locks:
        raise refusals[-1]
    return locks[0]


def _attempts(stack: Stack) -> Iterator[Stack]:
    """A lock file may hold packages that are much younger than its torch, and need company of their own age."""
    yield stack
    later = dataclasses.replace(stack, as_of="today") if stack.as_of == "era" else stack
    yield later
    if stack.held and stack.locked:
        yield dataclasses.replace(later, held=())


def _described(lock: Lock, stack: Stack, locked: Mapping[str, str]) -> Lock:
    assert stack.project_lock
    label, known = stack.project_lock.label, {*stack.project_lock.specifiers_for(lock.python), *dict(stack.pins)}
    known |= set(map(package_name, stack.forced))
    asked_for = set(map(package_name, stack.requirements))
    lacking = [name for name in lock.packages if name not in known and not comes_with_torch(name)]
    notes = [
        f"{name} is {version} here, since the {locked[name].removeprefix('==')} of {label} does not go with the pins."
        for name, version in lock.packages.items()
        if name in locked and not stack.project_lock.allows(name, version, lock.python)
    ]
    unlocked = tuple(sorted(lacking, key=lambda name: name not in asked_for))
    return dataclasses.replace(lock, held=True, unlocked=unlocked, notes=[*notes, *lock.notes])
