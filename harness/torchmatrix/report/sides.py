"""What a reader can choose to compare: two rows of the grid, two versions of a pin, or the baseline and this run."""

from packaging.version import Version

from torchmatrix.compare.baseline import is_from_baseline
from torchmatrix.judge.wording import stack_label
from torchmatrix.records.cell import CellResult
from torchmatrix.records.results import Results
from torchmatrix.report.cells_frame import stack_axes
from torchmatrix.report.grid import stack_order

RUNS, ROWS = "Runs", "Rows"  # the other groups are named after their package
BASELINE, THIS_RUN = "the baseline", "this run"


class Sides:
    def __init__(self, results: Results) -> None:
        baseline = [*results.baseline.cells, *results.baseline.other_cells] if results.baseline else []
        self.cells = [*results.cells, *baseline]
        self._has_baseline = bool(baseline)
        self._counterparts = results.counterparts
        # A merge may have renamed the machine since.
        self._lines = {self._counterparts[c.id].id: c.line for c in results.cells if c.id in self._counterparts}

    def line_of(self, cell: CellResult) -> tuple[str, ...]:
        return self._lines.get(cell.id, cell.line)

    def counterpart_of(self, cell: CellResult) -> str | None:
        old = self._counterparts.get(cell.id)
        return old.id if old else None

    def of(self, cell: CellResult) -> dict[str, str]:
        """The side that it is on in each group."""
        stack = stack_axes(cell)
        row = stack_label(stack, cell.origin).strip() or "no torch"
        pins = {name: f"{name} {version}" for name, version in cell.axes.items() if name not in stack}
        if is_from_baseline(cell.id):
            return {RUNS: BASELINE, ROWS: f"{row} in {BASELINE}", **pins}
        run = {RUNS: THIS_RUN} if self._has_baseline and not cell.context else {}
        return {**run, ROWS: row, **pins}

    @property
    def groups(self) -> dict[str, list[str]]:
        """Those with a choice, oldest first."""
        ran = sorted(
            (cell for cell in self.cells if cell.packages),
            key=lambda cell: (not is_from_baseline(cell.id), stack_order(cell), not cell.context),
        )
        groups = {RUNS: [BASELINE, THIS_RUN] if self._has_baseline else []}
        groups[ROWS] = list(dict.fromkeys(self.of(cell)[ROWS] for cell in ran))
        pins: dict[str, set[str]] = {}
        for cell in (cell for cell in ran if not is_from_baseline(cell.id)):
            for name in cell.axes.keys() - stack_axes(cell).keys():
                pins.setdefault(name, set()).add(cell.axes[name])
        for name, versions in sorted(pins.items()):
            groups[name] = [f"{name} {version}" for version in sorted(versions, key=Version)]
        return {name: sides for name, sides in groups.items() if len(sides) > 1}
