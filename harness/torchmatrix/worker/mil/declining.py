"""The ways to say that a result is not known."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, TypeVar

Choice = TypeVar("Choice")


class NotCovered(Exception):
    """The evaluator cannot run this program. Its text completes "Not evaluated: ..."."""


class UncoveredCase(Exception):
    """An op cannot take these inputs. Its text follows the op's name, as in "with a negative index"."""


class Unspecified(NamedTuple):
    """Stands for one of an op's outputs, and stops the program only if that output is used."""

    case: str


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise UncoveredCase(otherwise)


def chosen(choices: Mapping[str, Choice], input_name: str, mode: str) -> Choice:
    require(mode in choices, f"with {input_name} `{mode}`")
    return choices[mode]
