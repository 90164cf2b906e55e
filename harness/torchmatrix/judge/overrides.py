"""Matches the entries under `tolerances:` with a model's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.judge.floats.verdict import Overrides


class NoSuchOutput(Exception):
    pass


@dataclass(frozen=True)
class Override:
    outputs: tuple[str, ...]  # as the user wrote them; none stands for all
    limits: dict[str, float]


def by_output(overrides: Sequence[Override], outputs: Sequence[str]) -> Overrides:
    """The last match wins."""
    found: dict[str, dict[str, float]] = {}
    for override in overrides:
        for wanted in override.outputs or ("output",):
            matching = [name for name in outputs if _is_called(name, wanted)]
            if override.outputs and not matching:
                raise NoSuchOutput(
                    f"`tolerances:` names the output `{wanted}`, and this model has {', '.join(outputs)}. "
                    "Name one of those, or add `model:` to that entry."
                )
            for name in matching:
                found[name] = found.get(name, {}) | override.limits
    return found


def _is_called(name: str, wanted: str) -> bool:
    """`output[0]['scores']` is also `scores`, and lies within `0` and `output[0]`."""
    wanted = wanted.replace('"', "'")
    if wanted.isdigit():
        wanted = f"output[{wanted}]"
    return name == wanted or name.startswith(f"{wanted}[") or f"[{wanted!r}]" in name
