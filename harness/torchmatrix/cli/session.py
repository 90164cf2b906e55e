"""What all commands that run cells have in common."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from torchmatrix.analysis.gate import INTERRUPTED, decide
from torchmatrix.cli.console import make_console
from torchmatrix.cli.progress import ProgressDisplay
from torchmatrix.cli.summary import print_summary
from torchmatrix.credentials import without_secrets
from torchmatrix.diagnosis.explain import diagnose, open_case, questions_about
from torchmatrix.diagnosis.lab import Case, Lab
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.errors import HarnessError, Unavailable
from torchmatrix.execution.machine import describe_machine
from torchmatrix.execution.runner import Runner
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.config import Settings
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.selection import Effort
from torchmatrix.records import CellResult, Change, Results, Statement
from torchmatrix.report.files import check_out, write_report


class Session:
    def __init__(self, settings: Settings, out: Path) -> None:
        check_out(out)
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self._console = make_console()
        self._out = out
        self.interrupted = False
        self.progress = ProgressDisplay(self._console)
        self.tools = Toolbox(self.progress.announce, settings.indexes)

    @contextlib.contextmanager
    def lab(self, plan: Plan, *, use_cache: bool) -> Iterator[Lab]:
        runner = Runner(plan, self.tools, use_cache=use_cache)
        with runner.started(self._out, self.progress) as scratch:
            yield Lab(runner, self.tools, plan.settings, self._out, scratch)

    @contextlib.contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """Ctrl-C ends the block, and the command goes on to report what it has."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True

    def results(self, plan: Plan, cells: list[CellResult], changes: list[Change], not_run: list[str]) -> Results:
        return Results(
            torchmatrix=version("torchmatrix"),
            started=self._started,
            seconds=0,
            machine=describe_machine(),
            threads=plan.settings.threads,
            interrupted=self.interrupted or bool(not_run),
            not_run=not_run,
            notes=[*self.tools.answers.notes, *plan.notes],
            cells=cells,
            changes=changes,
            shards=[plan.shard] if plan.shard else [],
            matrix=plan.matrix,
            scopes=[plan.scope] if plan.scope else [],
        )

    def cases(self, lab: Lab, results: Results, behind: Callable[[CellResult, CellResult], Cell]) -> list[Case]:
        """`behind` gives the cell of the first result, which is the second or lies across a change from it."""
        cases = []
        for question in questions_about(results) if not self.interrupted else ():
            try:
                cells = {side.id: behind(side, question.failing) for side in (question.failing, question.other) if side}
                cases.append(open_case(lab, question, cells))
            except (Unavailable, HarnessError) as problem:
                question.diagnosis.statements.append(Statement(topic="Not done", text=without_secrets(str(problem))))
                results.diagnoses.append(question.diagnosis)
        return cases

    def explain(self, lab: Lab, results: Results, cases: Sequence[Case], effort: Effort) -> None:
        if cases and not self.interrupted:
            results.diagnoses += [case.diagnosis for case in cases]
            lab.spare_torches = effort.more_torches
            lab.torches = {cell.packages["torch"] for cell in results.cells if cell.packages}
            self._save(results)
            self.progress.announce(f"Diagnosing, for up to {effort.budget:g} s")
            with self.until_interrupted():
                diagnose(cases, effort.budget, effort.skip, lambda: self._save(results))

    def finish(self, results: Results) -> int:
        try:
            self._save(results)
        except OSError as error:
            print_summary(self._console, results, None)
            raise HarnessError(
                f"The report could not be written to {self._out}: {error.strerror}. "
                "Free some space or name another --out, and run again: finished cells come from the cache."
            ) from None
        print_summary(self._console, results, self._out)
        # Ctrl-C during a diagnosis ends the command, and takes nothing from the run's answer.
        return INTERRUPTED if self.interrupted else decide(results).exit_code

    def _save(self, results: Results) -> None:
        results.seconds, self._clock = results.seconds + time.monotonic() - self._clock, time.monotonic()
        write_report(results, self._out)
