"""The first release kept some facts of a way out only in its sentences and its evidence."""

from packaging.version import Version

from torchmatrix.core.records import CellResult, Diagnosis, Results, WayOut


def complete_ways_out(results: Results) -> None:
    for diagnosis in results.diagnoses:
        for way in diagnosis.ways_out:
            if not way.packages and (failing := results.by_id.get(diagnosis.cell)):
                _complete(way, diagnosis, failing)


def _complete(way: WayOut, diagnosis: Diagnosis, failing: CellResult) -> None:
    opening = f"{way.package} {way.version} "
    way.going_back = Version(way.version) < Version(failing.packages.get(way.package, "0"))
    for statement in diagnosis.statements:
        if statement.topic == "Way out" and statement.text.startswith(opening):
            statement.release = way.release
    for trial in diagnosis.evidence:
        if f"{trial.what} ".startswith(opening):
            way.python, way.packages, trial.whole_model = trial.python, trial.packages, True
