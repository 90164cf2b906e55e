"""Prints what `torchmatrix doctor` finds."""

from rich.text import Text

from torchmatrix.cli.console import make_console
from torchmatrix.config.selection import Selection
from torchmatrix.core.escaping import printable
from torchmatrix.targets.canary import CANARY
from torchmatrix.workflows.checkup import Readiness, check_targets


def check_machine(selection: Selection) -> int:
    console, exit_code = make_console(), 0
    for checkup in check_targets(selection, console.print):
        console.print(_line(checkup.target), soft_wrap=True)
        for backend in checkup.backends:
            console.print(Text("    ") + _line(backend), soft_wrap=True)
        if checkup.unsupported:
            unsupported = f"    ∅ not supported on this target: {', '.join(checkup.unsupported)}"
            console.print(unsupported, style="dim", soft_wrap=True)
        if checkup.selected and not checkup.target.works:
            exit_code = 3
    console.print(f"\nNothing was installed or run. For that: torchmatrix run --model {CANARY} --target NAME")
    return exit_code


def _line(readiness: Readiness) -> Text:
    mark = ("✓ ", "green") if readiness.works else ("✗ ", "red")
    return Text.assemble(mark, (readiness.name, "bold"), f": {printable(readiness.detail)}")
