import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.runs import ROOT, torchmatrix
from torchmatrix.config.init.github import PLACE, PULL_REQUEST_PLACE, workflow_for
from torchmatrix.history.run_folder import read_results


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, from conda-forge or Homebrew")
@pytest.mark.parametrize(("backend", "flags"), [("coreml", ()), ("onnxruntime", ("--source", "git+https://a.org/b@c"))])
def test_init_writes_a_workflow_that_actionlint_accepts(no_settings, tmp_path, backend, flags):
    assert torchmatrix(tmp_path, "init", "--github", *flags, config=f"backends: {backend}").exit_code == 0
    subprocess.run(["actionlint", PLACE, PULL_REQUEST_PLACE], check=True)
    assert ("macos" in PLACE.read_text()) == (backend == "coreml")
    assert torchmatrix(tmp_path, "init", "--github").exit_code == 2


def test_our_own_workflow_is_the_one_that_we_ship():
    shipped = workflow_for("matrix.yaml", core_ml=True, nightly_profile=True, source=".")
    assert (ROOT / PLACE).read_text() == shipped


@pytest.mark.installs
def test_its_shell_steps_play_a_red_night_an_acceptance_and_a_green_one(project, tmp_path):
    """Each job has a new clone, as on GitHub. Artifacts are copied."""
    project.release("1.0", "1.1", "1.2")
    project.model("net", "assert kit < '1.2'")
    project.configure("[1.0, 1.1, 1.2]")
    commit = "git init -q && git add . && git -c user.name=test -c user.email= commit -qm start"
    subprocess.run(commit, shell=True, cwd=project.folder, check=True)
    workflow = yaml.safe_load(workflow_for("matrix.yaml", core_ml=False, nightly_profile=False))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def job(name, downloads, **variables):
        temp = tmp_path / f"job-{len(list(tmp_path.iterdir()))}"
        subprocess.run(["git", "clone", "-q", project.folder, temp / "clone"], check=True)
        for place, artifact in downloads:
            if artifact.is_dir():
                shutil.copytree(artifact, temp / "clone" / place, dirs_exist_ok=True)
            else:
                shutil.copy(artifact, temp / "clone" / place)
        variables |= {"RUNNER_TEMP": temp, "GITHUB_OUTPUT": temp / "output", "GITHUB_STEP_SUMMARY": temp / "summary"}
        variables |= {"PATH": path, "GITHUB_RUN_ID": "1", "CONFIG": "matrix.yaml", "HISTORY_BRANCH": "history"}
        for step in workflow["jobs"][name]["steps"]:
            if "run" in step and step["name"] not in ("Install torchmatrix", "Verdict"):
                subprocess.run(["bash", "-ec", step["run"]], cwd=temp / "clone", env=os.environ | variables, check=True)
        return temp

    plan = [("plan.json", job("plan", []) / "clone" / "plan.json")]
    shards = workflow["jobs"]["run"]["strategy"]["matrix"]["include"]
    parts = [("parts", job("run", plan, FLAGS=one["flags"], PART=f"part-{one['name']}") / "parts") for one in shards]
    red = job("report", parts)
    job("accept", [("accepted", red / "report")], RUN=read_results(red / "report").id)
    green, short = job("report", parts), job("report", parts[:1])
    assert [(night / "output").read_text().strip() for night in (red, green, short)] == ["code=1", "code=0", "code=3"]
    assert "did not arrive" in (short / "summary").read_text()
    assert "net" in (red / "summary").read_text()
