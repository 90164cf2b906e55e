"""Writes the Markdown that goes with a script."""

import re

from torchmatrix.core.escaping import as_block, escape_markdown
from torchmatrix.core.machine import describe_machine
from torchmatrix.core.packages import package_name
from torchmatrix.diagnosis.repro import TEMPLATES
from torchmatrix.diagnosis.repro.script import command_for
from torchmatrix.judge import wording
from torchmatrix.judge.signatures import headline
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import CellResult
from torchmatrix.records.diagnoses import Diagnosis

LONGEST_TITLE = 120


def write_bug_report(cell: Cell, result: CellResult, diagnosis: Diagnosis, script: str) -> str:
    named = [*map(package_name, cell.requirements), "numpy", diagnosis.blame]
    templates = TEMPLATES.overlay()
    templates.filters |= {"text": as_text, "block": as_block}
    return templates.get_template("report.md.j2").render(
        title=headline(diagnosis.message)[:LONGEST_TITLE],
        diagnosis=diagnosis,
        result=result,
        script=script,
        command=command_for(cell, (diagnosis.repro or "").rpartition("/")[2]),
        machine=describe_machine(),
        versions=wording.versions_label({name: result.packages[name] for name in named if name in result.packages}),
        wording=wording,
    )


def as_text(text: str) -> str:
    """On one line, with no markup but the names that we put between backticks."""
    parts = re.split(r"(`[\w.]+`)", " ".join(text.split()))
    return "".join(part if at % 2 else escape_markdown(part) for at, part in enumerate(parts))
