"""Findings, once for each model and kind however many cells had them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.judge.wording import backend_label, versions_of
from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import EDGE_INPUT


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

    @property
    def summary(self) -> str:
        (source, message), more = next(iter(self.places)), len(self.places) - 1
        where, rest = f" At {source}." if source else "", f" The report has {more} more." if more else ""
        return f"{message}{where}{rest}"


def group_findings(cells: Sequence[CellResult]) -> list[FindingGroup]:
    groups: dict[tuple[str, str, str], FindingGroup] = {}
    for cell in (cell for cell in cells if not cell.context):
        for finding in cell.findings:
            backend = ""
            if finding.kind == "unsupported-op":
                backend = backend_label(cell.backend_title, cell.options, "cpu")
            elif finding.kind == EDGE_INPUT:
                backend = f"{backend_label(cell.backend_title, cell.options, cell.place)} ({versions_of(cell)})"
            key = (cell.model, finding.kind, backend)
            groups.setdefault(key, FindingGroup(*key, finding.remedy)).places[finding.source, finding.message] = None
    return sorted(groups.values(), key=lambda group: not group.backend)
