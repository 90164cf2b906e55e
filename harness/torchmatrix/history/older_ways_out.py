"""Earlier releases kept some facts of a way out only in its sentences and its evidence."""

import re

from packaging.version import Version

from torchmatrix.core.packages import package_of
from torchmatrix.records.cell import CellResult
from torchmatrix.records.diagnoses import Diagnosis, Statement, WayOut
from torchmatrix.records.results import Results


def complete_ways_out(results: Results) -> None:
    for diagnosis in results.diagnoses:
        for way in diagnosis.ways_out:
            if not way.packages and (failing := results.by_id.get(diagnosis.cell)):
                _complete(way, diagnosis, failing)
        for statement in diagnosis.statements:
            if statement.topic == "Way out" and not statement.search:
                _name_its_search(statement, diagnosis)


def _name_its_search(statement: Statement, diagnosis: Diagnosis) -> None:
    if way := next((way for way in diagnosis.ways_out if way.release == statement.release), None):
        statement.search = f"{'earlier' if way.going_back else 'later'} {way.package}"
    elif nothing := re.match(r"No (later|earlier) (\S+) was |(\S+) has no later release", statement.text):
        statement.search = f"{nothing[1] or 'later'} {package_of(nothing[2] or nothing[3])}"
        failing = re.search(r"(?:Fails the same way|Has it too): (.*?)\.(?: |$)", statement.text)
        statement.ruled_out = len(failing[1].split(", ")) if failing else 0


def _complete(way: WayOut, diagnosis: Diagnosis, failing: CellResult) -> None:
    opening = f"{way.package} {way.version} "
    way.going_back = Version(way.version) < Version(failing.packages.get(way.package, "0"))
    for statement in diagnosis.statements:
        if statement.topic == "Way out" and statement.text.startswith(opening):
            statement.release = way.release
    for trial in diagnosis.evidence:
        if f"{trial.what} ".startswith(opening):
            way.python, way.packages, trial.whole_model = trial.python, trial.packages, True
