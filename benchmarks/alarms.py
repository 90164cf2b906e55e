"""How often a slowdown alarm is false, and how often a true slowdown is caught. See docs/figures.md."""

import argparse
import contextlib
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from torchmatrix.compare.slowdowns import Suspect, nominate
from torchmatrix.config.selection import Selection
from torchmatrix.core.machine import cores, describe_machine
from torchmatrix.core.run_scope import run_scope
from torchmatrix.diagnosis.trials import TrialRunner
from torchmatrix.execution.progress import Progress
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import make_plan
from torchmatrix.plan.work import Repeat
from torchmatrix.records.changes import SpeedCheck
from torchmatrix.targets.transports import read_matrix
from torchmatrix.workflows.context import open_context

# Each is bound by something else: arithmetic, memory, convolution kernels, and the interpreter.
LAYERS = {
    "linear": ("nn.Linear(512, 512)", (12, 512)),
    "norm": ("nn.LayerNorm(1024)", (48, 1024)),
    "conv": ("nn.Conv2d(32, 32, 3)", (1, 32, 18, 18)),
    "small_ops": ("nn.Sequential(*(nn.Linear(8, 8) for _ in range(5)))", (1, 8)),
}
USUAL, SLOWED = 10, 12  # repeats of the layer
MODEL = """
import torch
from torch import nn


class Repeat(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}

    def forward(self, x):
        return sum((self.layer(x) + x.mean()).flatten()[:64] for _ in range({repeats}))


build = Repeat


def inputs():
    return (torch.randn{shape} * torch.rand(1) + torch.randn(1),)
"""
SLOWED_A_RUN = 30
IDENTICAL_A_RUN = 100


def compete(seed: int) -> None:
    """Bursts of arithmetic and memory traffic, with pauses: worse for a timing than a steady load."""
    chance, memory, parent = random.Random(seed), np.ones(8_000_000), os.getppid()
    while os.getppid() == parent:
        until = time.monotonic() + chance.uniform(0.2, 3)
        while time.monotonic() < until:
            np.sqrt(memory, out=memory)
        time.sleep(chance.uniform(0.1, 1.5))


@contextlib.contextmanager
def competing(processes: int) -> Iterator[None]:
    rivals = [multiprocessing.get_context("spawn").Process(target=compete, args=(n,)) for n in range(processes)]
    for rival in rivals:
        rival.start()
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()


def compare(runner: TrialRunner, pairs: Sequence[tuple[Cell, Cell]], *, identical: bool) -> list[SpeedCheck]:
    """Checks pairs for slowdowns. Identical ones are all suspects, each as if alone. Slowed ones must be nominated."""
    named = [[cell.for_work(Repeat(f"{n}-{side}")) for side, cell in enumerate(pair)] for n, pair in enumerate(pairs)]
    before, after = (runner.executor.run(side, fresh=not identical) for side in zip(*named, strict=True))
    assert all(result.status == "pass" for result in (*before, *after))
    suspects = []
    for old, new in zip(before, after, strict=True):
        if identical:
            suspects += [Suspect.of(old, new, "", "steady", 1), Suspect.of(old, new, "", "first_call", 1)]
        else:
            found = [s for s in nominate(old, new, "", runner.settings.slowdowns) if s.check.measure == "steady"]
            if not found:
                print(f"  {new.id} was not nominated: {old.latency_ms!r} to {new.latency_ms!r}")
            suspects += found
    cells = {cell.id: cell for pair in named for cell in pair}
    runner.executor.confirm_speed(suspects, cells, share=len(pairs) if identical else 1, fresh=True)
    return [suspect.check for suspect in suspects]


def measure(runner: TrialRunner, cells: dict[str, Cell], count: int, *, identical: bool) -> list[SpeedCheck]:
    kinds = [list(LAYERS)[n % len(LAYERS)] for n in range(count)]
    pairs = [(cells[f"{kind}_{USUAL}"], cells[f"{kind}_{USUAL if identical else SLOWED}"]) for kind in kinds]
    size = IDENTICAL_A_RUN if identical else SLOWED_A_RUN
    runs = (pairs[start : start + size] for start in range(0, count, size))
    return [check for run in runs for check in compare(runner, run, identical=identical)]


def tell(title: str, count: int, checks: Sequence[SpeedCheck]) -> None:
    rounds = np.mean([len(check.before_ms) for check in checks] or 0)
    outcomes = Counter(f"{check.measure} {check.outcome}" for check in checks)
    alarms = sum(check.outcome == "slower" for check in checks)
    print(f"{title}: {alarms} alarms in {count} comparisons; {rounds:.1f} rounds on average; {dict(outcomes)}")
    for check in (check for check in checks if (check.outcome == "slower") == (title == "Identical")):
        print(f"  {check.after}, {check.outcome}: {np.divide(check.after_ms, check.before_ms).round(2).tolist()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--identical", type=int, default=200, help="comparisons of identical environments")
    parser.add_argument("--slowed", type=int, default=30, help="comparisons with 20%% more work on one side")
    parser.add_argument("--load", action="store_true", help="beside one competing process for each core")
    parser.add_argument("--timing", choices=("own-core", "exclusive"), default="own-core", help="as in matrix.yaml")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, (layer, shape) in LAYERS.items():
            for repeats in (USUAL, SLOWED):
                (folder / f"{kind}_{repeats}.py").write_text(MODEL.format(layer=layer, shape=shape, repeats=repeats))
        settings = f"torch: 1.12\nbackends: eager\ntiming: {options.timing}\nslowdowns: {{budget: 86400}}\n"
        (folder / "matrix.yaml").write_text(settings)
        models = list(map(str, folder.glob("*.py")))
        selection = Selection(config=folder / "matrix.yaml", model=models, out=folder / "out")
        matrix, began = read_matrix(selection), time.monotonic()
        rivals = cores() if options.load else 0
        with run_scope(), open_context(matrix, selection, Progress()) as context, competing(rivals):
            runner = context.trials
            cells = {cell.model.name: cell for cell in make_plan(matrix, context.tools, obtain_pythons=True).cells}
            slowed = measure(runner, cells, options.slowed, identical=False)
            tell("Slowed", options.slowed, slowed)
            identical = measure(runner, cells, options.identical, identical=True)
            tell("Identical", options.identical, identical)
    print(f"\n{describe_machine()}, {'with' if options.load else 'without'} load, {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
