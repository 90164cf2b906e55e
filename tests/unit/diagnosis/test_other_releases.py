"""Which releases are tried as a fix, and in what order."""

from pathlib import Path

import pytest

from support.fakes import fails, passes, version_of
from support.runs import write_files
from torchmatrix.diagnosis import diagnose
from torchmatrix.diagnosis.cures import Cure, Search
from torchmatrix.diagnosis.fixes.versions import with_other_releases
from torchmatrix.environments.store.store import ENVIRONMENTS, store_root
from torchmatrix.records.fixes import FixStep
from torchmatrix.worker.protocol import OWN_ROUTE
from torchmatrix.worker.protocol.messages import Clues

pytestmark = pytest.mark.usefixtures("without_pages")
ERROR = "ValueError: no gate"
# No package has the name of its module, and two share a folder.
FILES = {"layer-kit": "kit/layers/mask.py", "kit-tools": "kit/tools/__init__.py"}


@pytest.fixture
def cures(command, world, monkeypatch):
    """Runs the search as the step `fix`, to its first cure. Gives that cure's pins, and the diagnosis."""
    world.publish("layer-kit", "4.56.0", "4.57.6", "5.0.0", "5.1.0", "5.2.0", "5.2.1", "5.2.2", requires=["kit-tools"])
    world.publish("kit-tools", "1.0", "2.0")
    Path("net.py").write_text(f'# /// script\n# dependencies = ["layer-kit"]\n# ///\n{Path("net.py").read_text()}')

    def run(outcome_of, *flags, base=(), source="kit/layers/mask.py:12", skip=("way-out",)):
        found = []

        def find(case):
            search = Search(case)
            if cure := next(with_other_releases(search, Cure(base)), None):
                assert cure.steps[:-1] == base and outcome_of(search.cell_with(cure)).works
                found.append(cure.pins)

        def installed_and_run(cell):
            site = store_root() / ENVIRONMENTS / cell.lock.key / "lib/python3.11/site-packages"
            for name, file in FILES.items():
                about = {"METADATA": f"Name: {name}\nVersion: 1\n", "RECORD": f"{file},,\n"}
                write_files(site / f"{name}-1.dist-info", about)
            return outcome_of(cell).model_copy(update={"clues": Clues(source=source)})

        world.outcome_of = installed_and_run
        steps = [(name, find if name == "fix" else step) for name, step in diagnose.STEPS]
        monkeypatch.setattr(diagnose, "STEPS", steps)
        skipped = [word for step in ("locate", "blame", "repro", *skip) for word in ("--skip", step)]
        (diagnosis,) = command("run", "--model", "net.py", "--no-context", "--explain", *skipped, *flags).results[
            "diagnoses"
        ]
        return next(iter(found), None), diagnosis

    return run


def works_if(condition, **fields):
    return lambda cell: passes() if condition(cell) else fails(ERROR, **fields)


def trials(diagnosis):
    return [trial["what"] for trial in diagnosis["evidence"][1:]]


def test_the_owner_of_the_line_comes_first(cures):
    pins, diagnosis = cures(works_if(lambda cell: version_of(cell, "layer-kit").major < 5))
    assert (pins, trials(diagnosis)) == ({"layer-kit": "4.57.6"}, ["with layer-kit 5.1.0", "with layer-kit 4.57.6"])


def test_a_way_out_goes_on_from_those_trials(cures, world):
    _, diagnosis = cures(works_if(lambda cell: version_of(cell, "layer-kit").major < 5), "--no-cache", skip=())
    assert diagnosis["broke_in"] == {"layer-kit": "5.0.0"}
    versions = [cell.versions["layer-kit"] for cell in world.ran]
    assert [versions.count(version) for version in ("5.1.0", "4.57.6", "5.0.0")] == [1, 1, 1]


def test_a_local_file_has_no_owner_and_the_newest_back_end_is_tried_first(cures):
    newer = works_if(lambda cell: version_of(cell, "onnxruntime").minor > 19)
    pins, diagnosis = cures(newer, "--pin", "onnxruntime==1.16", source="kit/mine.py:3")
    assert (pins, len(trials(diagnosis))) == ({"onnxruntime": "1.22.0"}, 1)


@pytest.mark.parametrize("stage", ["export", "run"])
def test_a_release_between_two_failures_is_found(cures, stage):
    def outcome_of(cell):
        minor = version_of(cell, "onnxruntime").minor
        return fails(ERROR) if minor < 20 else passes() if minor == 20 else fails("KeyError: other", stage=stage)

    assert cures(outcome_of, "--pin", "onnxruntime==1.15", source=None)[0] == {"onnxruntime": "1.20.0"}


def test_it_builds_on_other_steps(cures):
    def outcome_of(cell):
        return (
            works_if(lambda _: version_of(cell, "layer-kit").major < 5)(cell) if cell.options else fails("KeyError: 1")
        )

    assert cures(outcome_of, base=(FixStep(kind="option", options={"opset": 16}),))[0] == {"layer-kit": "4.57.6"}


def test_what_an_own_export_imports_is_searched(cures):
    hook = "def export_for(backend, model, example, folder):\n    from kit.tools import export\n"
    Path("net.py").write_text(Path("net.py").read_text() + hook)
    older = works_if(lambda cell: cell.versions["kit-tools"] == "1.0", route=OWN_ROUTE, stage="export")
    pins, diagnosis = cures(older, source=None)
    assert (pins, len(trials(diagnosis))) == ({"kit-tools": "1.0"}, 1)


@pytest.mark.parametrize(("more", "expected"), [("0", None), ("1", {"torch": "2.2.0"})])
def test_torch_comes_last_and_within_its_limit(cures, more, expected):
    pins, diagnosis = cures(works_if(lambda cell: cell.torch == "2.2.0"), "--more-torches", more)
    assert pins == expected
    assert [what for what in trials(diagnosis) if "torch" in what] == trials(diagnosis)[-1:] * int(more)


def test_a_way_out_does_not_deny_a_release_that_the_search_for_a_fix_ran(command, world):
    world.outcome_of = works_if(lambda cell: cell.torch.startswith("2.0"))
    command("run", "--model", "net.py", config="{torch: [2.0, 2.1], backends: onnxruntime}")
    world.outcome_of = lambda _: fails(ERROR)  # so that going back is not proved, and the search goes on
    command("fix", "reports", "--more-torches", "1")
    run = command("explain", "reports", "--skip", "fix", "--skip", "repro", "--more-torches", "0")
    assert "The later releases of torch were not searched. Other trials ran 2.2.0." in run.printed
