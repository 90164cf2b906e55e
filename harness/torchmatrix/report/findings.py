"""Findings, once for each model and kind however many cells had them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.analysis.signatures import headline
from torchmatrix.records import CellResult, Finding
from torchmatrix.report.wording import backend_label
from torchmatrix.worker.findings import bare_op


@dataclass
class FindingGroup:
    model: str
    kind: str
    backend: str  # empty where it is the model's own matter
    remedy: str
    places: dict[tuple[str | None, str], None] = field(default_factory=dict)  # sources and messages, in order

    @property
    def subject(self) -> str:
        return f"{self.model} on {self.backend}" if self.backend else self.model


def group_findings(cells: Sequence[CellResult]) -> list[FindingGroup]:
    groups: dict[tuple[str, str, str], FindingGroup] = {}
    for cell in (cell for cell in cells if not cell.context):
        for finding in sorted(cell.findings, key=lambda finding: not _stopped_it(finding, cell)):
            backend = backend_label(cell.backend_title, cell.options, "cpu") * (finding.kind == "unsupported-op")
            key = (cell.model, finding.kind, backend)
            groups.setdefault(key, FindingGroup(*key, finding.remedy)).places[finding.source, finding.message] = None
    return sorted(groups.values(), key=lambda group: not group.backend)


def _stopped_it(finding: Finding, cell: CellResult) -> bool:
    op = bare_op(finding.message.partition(" ")[0])
    return finding.kind == "unsupported-op" and op in re.findall(r"\w+", headline(cell.message or "").lower())
