"""What each fact about a pair of cells means to each command, and on the page."""

from typing import Literal, NamedTuple

from torchmatrix.records.changes import BASELINE, Change, ChangeKind, FactKind
from torchmatrix.records.results import Results

# `cell` leaves it to the newer cell's own status, so that `expected:` and the baseline can excuse it.
Weight = Literal["red", "doubt", "cell", "none"]
Doubt = Literal["may-be-slower", "may-take-more-memory", "may-be-faster", "speed-unknown", "unknown"]
PairOutcome = Literal[ChangeKind, Doubt, "shifted", "over-budget", "better", "same"]


class Policy(NamedTuple):
    between_versions: Weight  # in one run. A doubt is "Check first", with exit code 0.
    since_baseline: Weight
    upgrade: Weight  # red is Unsafe, and a doubt is Unknown
    on_the_page: PairOutcome


# The worst first.
POLICIES: dict[FactKind, Policy] = {
    "broke": Policy("cell", "cell", "red", "broke"),
    "changed": Policy("cell", "cell", "red", "changed"),
    "more-wrong": Policy("cell", "cell", "doubt", "changed"),
    "edge-input": Policy("doubt", "red", "red", "edge-input"),
    "lost": Policy("doubt", "red", "doubt", "lost"),
    "output-dropped": Policy("doubt", "red", "doubt", "lost"),
    "unscored": Policy("doubt", "red", "doubt", "lost"),
    "own-export-dropped": Policy("doubt", "red", "doubt", "lost"),
    "less-accurate": Policy("doubt", "red", "red", "less-accurate"),
    "less-accurate-elsewhere": Policy("doubt", "doubt", "doubt", "less-accurate"),
    "larger": Policy("doubt", "red", "red", "larger"),
    "more-memory": Policy("doubt", "red", "red", "more-memory"),
    "slower": Policy("red", "red", "red", "slower"),
    "over-budget": Policy("cell", "cell", "red", "over-budget"),
    "may-take-more-memory": Policy("none", "none", "none", "may-take-more-memory"),
    "no-earlier-verdict": Policy("none", "none", "doubt", "unknown"),
    "no-verdict": Policy("none", "none", "doubt", "unknown"),
    "edges-unfinished": Policy("none", "none", "doubt", "unknown"),
    "at-a-limit": Policy("none", "none", "doubt", "unknown"),
    "memory-unmeasured": Policy("none", "none", "doubt", "unknown"),
    "never-checked": Policy("none", "none", "doubt", "unknown"),
    "fixed": Policy("none", "none", "none", "fixed"),
    "faster": Policy("none", "none", "none", "faster"),
    "better": Policy("none", "none", "none", "better"),
}


def weight_of(change: Change, results: Results) -> Weight:
    if change.accepted:
        return "none"
    if change.figures and change.figures.over_budget:
        return "red"
    policy = POLICIES[change.fact or change.kind]
    if results.upgrade:
        return policy.upgrade
    return policy.since_baseline if change.axis == BASELINE else policy.between_versions
