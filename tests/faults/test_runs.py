"""Kills, full disks, damage and hostile models, each in a real run."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from support.kit import KIT
from support.processes import eventually, has_ended
from support.runs import COMMAND, OLD, QUICK, in_acceptance, model_flags, torchmatrix
from torchmatrix.environments.store.store import store_root

pytestmark = pytest.mark.installs
HEALTHY = ("run", *OLD, "--backend", "eager", *model_flags("healthy", "gelu"))
KILLED_AT_RENAME = """
import os, sys
from torchmatrix.cli.app import main
doomed = sys.argv.pop(1)
sys.addaudithook(lambda event, paths: event == "os.rename" and doomed in str(paths[1]) and os.kill(os.getpid(), 9))
main()
"""


@pytest.fixture
def own_results(tmp_path, monkeypatch):
    """A store with the usual one's environments, and its own results and scratch space."""
    (store := tmp_path / "store").mkdir()
    for name in ("environments", "downloads", "pythons", "locks", "answers"):
        (store_root() / name).mkdir(parents=True, exist_ok=True)
        (store / name).symlink_to(store_root() / name)
    monkeypatch.setenv("TORCHMATRIX_CACHE", str(store))
    (tmp_path / "matrix.yaml").write_text(QUICK)
    return store


def statuses(run):
    return [(cell["status"], cell["cached"]) for cell in run.results["cells"]]


def test_a_kill_during_an_install_leaves_no_process_and_the_next_run_recovers(project):
    version = f"1.{int.from_bytes(os.urandom(3))}"  # which no store has yet
    project.release(version)
    project.model("net")
    project.configure(version)
    assert project("plan").exit_code == 0
    for path in (store_root() / "downloads").glob(f"wheels*/index/*/{KIT}/{version}*"):
        path.unlink()
    project.index.stalled_paths = "/files"
    process = subprocess.Popen([*COMMAND, "run"], cwd=project.folder)
    eventually(lambda: project.index.stalling.is_set() or process.poll() is not None)
    family = {child.pid: child.cmdline() for child in psutil.Process(process.pid).children(recursive=True)}
    assert any("install" in words for words in family.values())
    process.kill()
    process.wait()
    eventually(lambda: all(map(has_ended, family)), 20)
    project.index.released.set()
    assert statuses(project("run")) == [("pass", False)]


@pytest.mark.parametrize(
    "written", ["store/results/", *map(in_acceptance, [".torchmatrix/runs/2", "results.json", "index.html"])]
)
def test_a_kill_during_a_write_tears_nothing(own_results, tmp_path, written):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_RENAME, written, *HEALTHY], cwd=tmp_path)
    assert killed.returncode == -9
    for path in (*own_results.glob("results/*.json"), *tmp_path.glob("reports/*.json")):
        assert json.loads(path.read_bytes())
    run = torchmatrix(tmp_path, *HEALTHY)
    assert (statuses(run), run.results["notes"]) == ([("pass", written != "store/results/")] * 2, [])


def on_a_small_disk(folder, size, cwd):
    folder.mkdir(exist_ok=True)
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = [*private, f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("needs `unshare --map-root-user --mount`, to make a small disk")
    done = subprocess.run([*mount, *COMMAND, *HEALTHY], cwd=cwd, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def test_a_full_disk_under_a_cell_is_our_error(own_results, tmp_path):
    done = on_a_small_disk(own_results / "scratch", "12k", tmp_path)
    cells = json.loads((tmp_path / "reports" / "results.json").read_bytes())["cells"]
    assert (done.returncode, [cell["status"] for cell in cells]) == (3, ["error"] * 2)
    assert all("is full" in cell["message"] or "No space" in cell["message"] for cell in cells)
    assert statuses(torchmatrix(tmp_path, *HEALTHY)) == [("pass", False)] * 2


def test_a_full_disk_under_the_report_loses_no_result(own_results, tmp_path):
    done = on_a_small_disk(tmp_path / "reports", "4k", tmp_path)
    assert (done.returncode, "No space left" in done.stderr, "2 pass" in done.stdout) == (3, True, True)
    assert statuses(torchmatrix(tmp_path, *HEALTHY)) == [("pass", True)] * 2


def test_two_runs_share_a_store_and_a_damaged_result_is_run_again(own_results, tmp_path):
    both = [subprocess.Popen([*COMMAND, *HEALTHY, "--out", name], cwd=tmp_path) for name in "ab"]
    assert [process.wait() for process in both] == [0, 0]
    assert len(list(tmp_path.glob(".torchmatrix/runs/*.json"))) == 2
    one, other = own_results.glob("results/*.json")
    one.write_bytes(one.read_bytes()[:100])
    other.write_bytes(other.read_bytes().replace(b'"pass"', b'"fail"'))
    assert statuses(torchmatrix(tmp_path, *HEALTHY)) == [("pass", False)] * 2


def test_a_flood_and_a_fork_cost_no_other_cell(project):
    project.release("1.0")
    project.model("floods", "while True: print('x' * 10**6)")
    project.model(
        "forks",
        "if not os.fork():\n    os.setsid()\n    open('forks', 'a').write(f'{os.getpid()} ')\n    time.sleep(600)",
    )
    project.model("sound")
    project.configure("1.0")
    (project.folder / "matrix.yaml").write_text(
        (project.folder / "matrix.yaml").read_text().replace("0.1\n", "0.001\n")
    )
    run = project("run")
    assert [cell["status"] for cell in run.results["cells"]] == ["crash", "pass", "pass"]
    assert "Printed more than" in run.cell("floods")["message"] and len(run.log(run.cell("floods"))) < 3_000_000
    forks = list(map(int, (project.folder / "forks").read_text().split()))
    assert forks and all(map(has_ended, forks))


def test_with_environments_built_a_run_needs_no_index(project):
    project.release("1.0")
    project.model("net")
    project.configure("latest")
    assert project("run").exit_code == 0
    project.index.close()
    nowhere = dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), f"http://{project.index.host}")
    run = torchmatrix(project.folder, "run", "--no-cache", env=os.environ | nowhere | {"NO_PROXY": "", "no_proxy": ""})
    assert (run.exit_code, statuses(run)) == (0, [("pass", False)])
    assert "could not be reached" in run.results["notes"][0]


def test_credentials_reach_no_report_log_or_repro(project, monkeypatch):
    password, token = "index-pa55word", "hub-t0ken-value"
    project.index.password = password
    project.index.url = project.index.url.replace("://", f"://me:{password}@")
    monkeypatch.setenv("HUB_TOKEN", token)
    project.release("1.0")
    project.model(
        "net", "print(os.environ, open('matrix.yaml').read())\nraise ValueError('not ' + os.environ['HUB_TOKEN'])"
    )
    project.model("told", f"raise KeyError('the words {password} and {token} in the source')")
    project.configure("1.0")
    run = project(
        "run", "--index", project.index.url, "--explain", "--skip", "fix", "--skip", "way-out", "--skip", "locate"
    )
    assert run.cell("net")["message"] == "ValueError: not [hidden]"
    assert any(diagnosis["repro"] for diagnosis in run.results["diagnoses"])
    written = [path for folder in (run.out, project.folder / ".torchmatrix") for path in folder.rglob("*.*")]
    for text in (run.printed, *(path.read_text(errors="replace") for path in written)):
        assert password not in text and token not in text


def test_nor_does_a_token_in_the_path_of_an_index(project, monkeypatch):
    token, index = "Zk3xQ9mTb7LwP2vR", project.index
    index.path_prefix = f"/{token}"
    index.url = index.url.replace("/simple", f"/{token}/simple")
    project.release("1.0")
    project.model("net", "raise ValueError('no good')")
    project.configure("1.0")
    matrix = project.folder / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace(f"indexes: [{index.url}]", ""))
    printed = project("run", "-v", "--index", index.url).printed + project("accept", "reports").printed
    assert "Put the whole address in the variable TORCHMATRIX_ADDRESSES" in project("explain", "reports").printed

    monkeypatch.setenv("TORCHMATRIX_ADDRESSES", index.url)
    run = project("explain", "reports", "--skip", "fix", "--skip", "way-out", "--skip", "locate")
    (diagnosis,) = run.results["diagnoses"]
    assert f"{index.host}/[hidden]/simple" in (run.out / diagnosis["repro"]).read_text()
    index.password = "refuses everyone"
    printed += project("plan", "--index", index.url, "--save", "plan.json").printed
    written = [path for path in project.folder.rglob("*.*") if path.is_file()]
    assert token not in printed + run.printed
    assert [path for path in written if token in path.read_text(errors="replace")] == []


@pytest.mark.parametrize("lost", [".gitignore", "bin/python"])
def test_an_environment_damaged_under_a_cell_is_not_the_models_failure(project, lost):
    version = f"1.{int.from_bytes(os.urandom(3))}"  # which nothing else will use
    project.release(version)
    project.model("net", f"import sys\nos.unlink(sys.prefix + '/{lost}')\nraise ImportError('a file is gone')")
    project.configure(version)
    run = project("run")
    assert (run.exit_code, statuses(run)) == (3, [("error", False)])
    assert "environment changed while the cell ran" in run.cell("net")["message"]
