"""Pairs two lists of names: by what the names say, and by position only where they say nothing."""

from __future__ import annotations

import itertools
import re
from typing import Collection, Sequence

Aliases = Sequence[Sequence[str]]  # for each input or output, what it may be called

_EMPTY_WORDS = {"in", "input", "inputs", "out", "output", "outputs", "arg", "args", "var", "tensor", "result"}
# Exporters name a tensor after the op that made it, which says nothing of what the model calls it.
_OP_NAME = re.compile(
    r"(add|sub|mul|div|sum|mean|std|min|max|norm|exp|log|cat|stack|slice|select|index|view|linear|matmul|relu|tanh"
    r"|sigmoid|softmax|log_softmax|layer_norm|embedding|argmax|topk|getitem|conv\dd)(_\d+)?"
)
SHORTEST_STEM = 4  # letters, as in `feat` for `features`


def pair_up(names: Sequence[str], aliases: Aliases, spare: Collection[int] = ()) -> dict[str, int]:
    """Each name's place among the aliases. Names that cannot be placed are left out.

    The `spare` places may stay without a name, where there are too few names for all.
    """
    places = pair_by_name(names, aliases)
    names_left, places_left = _left(names, aliases, places)
    if len(names_left) < len(places_left):
        places_left = [place for place in places_left if place not in spare]
    by_position = list(zip(names_left, places_left))
    if len(names_left) != len(places_left) or _names_object(by_position, aliases, places):
        return places
    return {**places, **dict(by_position)}


def pair_by_name(names: Sequence[str], aliases: Aliases) -> dict[str, int]:
    """The places that the names alone give: the same name, the same words, or a word that only those two share."""
    places: dict[str, int] = {}
    for name in names:
        found = [place for place, known in enumerate(aliases) if name in known]
        if len(found) == 1 and found[0] not in places.values():
            places[name] = found[0]
    places.update(_by_spelling(names, aliases, places))
    similar = dict(places)
    while True:
        more = _by_likeness(names, aliases, similar)
        if not more:
            break
        similar.update(more)
    # An op's name may be like another output's by chance. That all names fit is no chance.
    is_whole = len(similar) == len(names)
    return {name: at for name, at in similar.items() if is_whole or name in places or not _OP_NAME.fullmatch(name)}


def says_nothing(name: str) -> bool:
    return not _words(name)


def _left(names: Sequence[str], aliases: Aliases, places: dict[str, int]) -> tuple[list[str], list[int]]:
    return [n for n in names if n not in places], [at for at in range(len(aliases)) if at not in places.values()]


def _parts(name: str) -> list[str]:
    if "::" in name or "/" in name:  # the path of a node
        return []
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower())


def _spelling(name: str) -> list[str]:
    """Its numbers, and the letters between them. So `log_var` is `logvar`."""
    return [run.replace(" ", "") for run in re.findall(r"\d+|[^\d ][^\d]*", " ".join(_parts(name)))]


def _words(name: str) -> set[str]:
    return {part for part in _parts(name) if not part.isdigit()} - _EMPTY_WORDS


def _by_spelling(names: Sequence[str], aliases: Aliases, places: dict[str, int]) -> dict[str, int]:
    """Pairs `past_0` with `past.0`, if all of that series fit: one side may count from 1."""
    names_left, places_left = _left(names, aliases, places)
    found = {}
    for name in filter(_parts, names_left):
        same = [at for at in places_left if _spelling(name) in map(_spelling, aliases[at])]
        if len(same) == 1 and sum(_spelling(other) == _spelling(name) for other in names_left) == 1:
            found[name] = same[0]
    broken = [_words(name) for name in names_left if name not in found]
    return {name: place for name, place in found.items() if _words(name) not in broken}


def _are_alike(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    rest = long[len(short) :]
    if not long.startswith(short) or short[-1].isdigit():
        return one == other
    return rest in ("", "s") or rest.isdigit() or len(short) >= SHORTEST_STEM


def _likeness(name: str, known: Sequence[str], places: dict[str, int], whole: bool = False) -> float:
    """How many words they share, but for those of the names that are placed. With `whole`, one must hold the other."""
    taken, best = {word for placed in places for word in _words(placed)}, 0.0
    for ours, theirs in ((_words(name), _words(alias)) for alias in known):
        shared = {word for word in ours if any(_are_alike(word, other) for other in theirs)}
        if shared - taken and (not whole or len(shared) >= min(len(ours), len(theirs))):
            best = max(best, len(shared - taken) + (0.5 if len(shared) == len(ours) == len(theirs) else 0))
    return best


def _by_likeness(names: Sequence[str], aliases: Aliases, places: dict[str, int]) -> dict[str, int]:
    """The pairs in which each is more like the other than like anything else."""
    names_left, places_left = _left(names, aliases, places)
    whole = len(names_left) != len(places_left)  # then a name may have no counterpart at all
    scores = {(n, at): _likeness(n, aliases[at], places, whole) for n in names_left for at in places_left}
    return {
        name: place
        for (name, place), score in scores.items()
        if score
        and all(scores[name, other] < score for other in places_left if other != place)
        and all(scores[other, place] < score for other in names_left if other != name)
    }


def _names_object(pairs: list[tuple[str, int]], aliases: Aliases, places: dict[str, int]) -> bool:
    """Whether the names of any two of these pairs would fit better the other way round."""
    scores = {
        (name, at): 0 if _OP_NAME.fullmatch(name) else _likeness(name, aliases[at], places)
        for name, _ in pairs
        for _, at in pairs
    }
    return any(
        scores[one, there] + scores[other, here] > scores[one, here] + scores[other, there]
        for (one, here), (other, there) in itertools.combinations(pairs, 2)
    )
