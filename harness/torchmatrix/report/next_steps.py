"""What a reader can do about a run, each with its command."""

from dataclasses import dataclass

from torchmatrix.diagnosis.diagnose import questions_about
from torchmatrix.history.baseline_file import why_not_acceptable
from torchmatrix.judge.wording import counted
from torchmatrix.records.results import Decision, Results
from torchmatrix.report.offered_commands import Commands


@dataclass(frozen=True)
class Step:
    title: str
    text: str
    command: str | None


def next_steps(results: Results, decision: Decision, commands: Commands) -> list[Step]:
    if results.in_progress or results.misused or not can_be_explained(results):
        return []
    return [step for step in (_explain(results, commands), _accept(results, decision, commands)) if step]


def can_be_explained(results: Results) -> bool:
    """A bisection and a supported range are diagnoses already."""
    return not (results.bisections or results.support)


def _explain(results: Results, commands: Commands) -> Step | None:
    diagnosed = {name for diagnosis in results.diagnoses for name in diagnosis.cells}
    questions = [one for one in questions_about(results) if one.diagnosis.kind != "fixed"]
    count = sum(question.failing.id not in diagnosed for question in questions)
    if not count:
        return None
    where = "a clone of the repository" if commands.github else "the folder where this run was made"
    text = (
        f"{counted(count, 'problem')} {'has' if count == 1 else 'have'} no diagnosis yet. "
        f"To find the package, the source line and a way out, run this in {where}.{_github_note(commands)}"
    )
    return Step("Find out why", text, commands.explain())


def _accept(results: Results, decision: Decision, commands: Commands) -> Step | None:
    if decision.colour != "red" or why_not_acceptable(results):
        return None
    by_id = results.by_id
    stay_red = [name for name in decision.red_cells if by_id[name].misses_requirement or by_id[name].over_budget]
    if len(stay_red) == len(decision.red_cells) and not results.dropped:
        return None
    if results.accept_flags is None:
        text = "If this is intended, give this run's folder to `--baseline` from now on."
        return Step("Accept it", text, None) if results.baseline else None
    text = "If this is intended or has to wait, make this run the baseline. Later runs then fail only on what is new."
    if stay_red:
        text += f" That leaves {counted(len(stay_red), 'cell')} red under `require:` or `budgets:`."
    if results.baseline and results.baseline.not_selected:
        text += f" The baseline keeps {counted(results.baseline.not_selected, 'cell')} that this run did not select."
    if commands.github and commands.github.nightly:
        text += f" On GitHub, choose “Run workflow” and give the run id {commands.github.id}, or run this."
    return Step("Accept it", text + _github_note(commands), commands.accept(results.id, results.accept_flags))


def _github_note(commands: Commands) -> str:
    """For a workflow of the user's own, whose artifacts we cannot name."""
    if not commands.github or commands.github.nightly:
        return ""
    return f" This is GitHub run {commands.github.id}: download its report, and name that folder in the command."
