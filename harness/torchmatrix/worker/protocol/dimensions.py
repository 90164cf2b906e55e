"""The words of the option `dynamic`: a dimension, as in `batch`, or one with its range, as in `batch=1..8`."""

from __future__ import annotations

from typing import Any, Mapping


def split_range(word: str) -> tuple[str, tuple[int, int] | None]:
    dimension, _, ends = word.partition("=")
    low, _, high = ends.partition("..")
    return dimension, (int(low), int(high)) if ends else None


def axis_name(dimension: str) -> str:
    """What exporters are told that a dimension is called."""
    return f"axis_{dimension}" if dimension.isdigit() else dimension


def dimension_of(name: str) -> str:
    """What the user calls the axis of that name."""
    return name.rpartition("_")[2]


def stated_ranges(options: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """The ranges that the user gave, by the name of their axis."""
    return {axis_name(name): ends for name, ends in map(split_range, options.get("dynamic", ())) if ends}
