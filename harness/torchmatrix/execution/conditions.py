"""The settings that can change a cell's result."""

from dataclasses import dataclass

from torchmatrix.analysis.overrides import Override
from torchmatrix.config.settings import Settings
from torchmatrix.core.files import GB
from torchmatrix.core.machine import default_memory_limit
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import Experiment, TimingRound

ROUND_SECONDS = 0.18  # of timed calls; more rounds tell more than longer ones


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int


@dataclass(frozen=True)
class Conditions:
    limits: Limits
    threads: int
    latency_seconds: float
    tolerances: tuple[Override, ...] = ()
    edge_inputs: str = "off"


def conditions_for(cell: Cell, settings: Settings) -> Conditions:
    memory = int(settings.memory_gb * GB) if settings.memory_gb else default_memory_limit()
    return Conditions(
        Limits(settings.timeout, memory),
        settings.threads,
        _latency_seconds(cell, settings),
        _tolerances(cell, settings),
        settings.edge_inputs,
    )


def _latency_seconds(cell: Cell, settings: Settings) -> float:
    match cell.work:
        case Experiment():
            return 0
        case TimingRound():
            return min(settings.latency_seconds, ROUND_SECONDS)
    return settings.latency_seconds


def _tolerances(cell: Cell, settings: Settings) -> tuple[Override, ...]:
    probe = cell.probe
    has_other_outputs = bool(probe and (probe.part or probe.taps or probe.control))
    return tuple(
        Override(tuple(entry.output), entry.model_dump(include={"atol", "rtol"}, exclude_none=True))
        for entry in settings.tolerances
        if cell.is_in(entry) and not (entry.output and has_other_outputs)
    )
