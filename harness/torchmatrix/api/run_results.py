"""What the Python API returns."""

from typing import TYPE_CHECKING

from pydantic import SerializerFunctionWrapHandler, model_serializer

from torchmatrix.compare.gate import decide
from torchmatrix.core.escaping import printable
from torchmatrix.judge.wording import tally
from torchmatrix.records import results as records
from torchmatrix.records.migrations import Json
from torchmatrix.records.stored import without_unstored_fields
from torchmatrix.report import news, reasons
from torchmatrix.report.cells_frame import cells_frame
from torchmatrix.report.notebook import render_for_notebook

if TYPE_CHECKING:
    from pandas import DataFrame


class Results(records.Results):
    """One run. Each key of results.json is an attribute, such as `cells`, `changes` and `diagnoses`."""

    @classmethod
    def of(cls, record: records.Results) -> "Results":
        results = cls(**dict(record))
        results.decision = results.decision or decide(record)  # a file may hold none
        return results

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: SerializerFunctionWrapHandler) -> Json:
        return without_unstored_fields(dump(self))

    @property
    def exit_code(self) -> int:
        """What the command would exit with: 0 green, 1 red, 2 a mistake in the input, 3 no answer, 130 interrupted."""
        return decide(self).exit_code

    def to_dataframe(self) -> "DataFrame":
        """One row for each cell."""
        return cells_frame(self.cells, self.changes)

    def __str__(self) -> str:
        decision = decide(self)
        lines = [f"{decision.question} {decision.answer} ({tally(self.cells)})", *reasons.for_decision(self, decision)]
        lines += [f"{sentence.label}: {sentence}" for sentence in news.sentences(self, decision)]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        return f"<Results: {self}>"

    def _repr_html_(self) -> str:
        return render_for_notebook(self)
