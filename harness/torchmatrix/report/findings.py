"""Findings, once for each model and kind however many cells had them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.records import CellResult
from torchmatrix.report.wording import backend_label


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
        for finding in cell.findings:
            backend = backend_label(cell.backend_title, cell.options, "cpu") * (finding.kind == "unsupported-op")
            key = (cell.model, finding.kind, backend)
            groups.setdefault(key, FindingGroup(*key, finding.remedy)).places[finding.source, finding.message] = None
    return sorted(groups.values(), key=lambda group: not group.backend)
