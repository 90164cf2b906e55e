"""What the pull-request check needs from git, in clones as shallow as GitHub's."""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from support.runs import write_files
from torchmatrix.config.git_ref import check_out
from torchmatrix.config.init.github import installed_source, pull_request_check_for

CHECK = yaml.safe_load(pull_request_check_for("matrix.yaml"))


@pytest.fixture(autouse=True)
def git_settings(no_settings, monkeypatch, tmp_path):
    write_files(tmp_path, {"gitconfig": '[user]\nname = a\nemail = a@b\n[protocol "file"]\nallow = always'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def shell(folder, script, **variables):
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | variables, check=True)


def commit(folder, files):
    write_files(folder, files)
    shell(folder, "git init -qb main && git add -A && git commit -qm a")


def fetched(tmp_path, target=""):
    """The runner's clone, and the base that the check compares it with."""
    shell(tmp_path, 'git clone -q --depth 2 --recurse-submodules --shallow-submodules "file://$PWD/app" clone')
    (step,) = [step for step in CHECK["jobs"]["upgrade"]["steps"] if step.get("name") == "Fetch the base"]
    shell(tmp_path / "clone", step["run"], QUEUE_TARGET=target, GITHUB_ENV=str(tmp_path / "env"))
    return tmp_path / "clone", (tmp_path / "env").read_text().strip().removeprefix("BASE=")


@pytest.fixture
def app(tmp_path):
    """Its main branch has a submodule, which has moved on since."""
    commit(tmp_path / "lib", {"layer.py": "old"})
    commit(tmp_path / "app", {"net.py": "main"})
    shell(tmp_path / "app", f"git submodule -q add file://{tmp_path}/lib && git commit -qm lib && git switch -qc topic")
    commit(tmp_path / "lib", {"layer.py": "new"})
    return tmp_path / "app"


@pytest.mark.parametrize("in_a_queue", [False, True])
def test_each_side_has_its_own_commit_of_a_submodule_that_was_bumped(app, tmp_path, in_a_queue):
    shell(app, "git submodule -q update --remote && git commit -qam bump")
    for number in range(2 if in_a_queue else 0):  # the bump is then not in the last commit
        commit(app, {"README.md": str(number)})
    clone, base = fetched(tmp_path, "refs/heads/main" if in_a_queue else "")
    folders = [check_out(base, clone).folder, check_out("HEAD", clone).folder, clone]
    assert [(folder / "lib" / "layer.py").read_text() for folder in folders] == ["old", "new", "new"]
    assert "merge_group" in CHECK[True]  # YAML reads `on` so


def test_a_submodule_that_was_removed_is_fetched_and_is_not_left_in_the_work_tree(app, tmp_path):
    shell(app, "git rm -q lib && git commit -qm gone")
    clone, base = fetched(tmp_path)
    shell(clone, f'git --git-dir .git/modules/lib --work-tree . cat-file -e "$(git rev-parse {base}:lib)"')
    assert not (clone / "lib").exists()


@pytest.mark.parametrize(("folder", "source"), [("lib", "./lib"), (".", "."), ("untracked", None)])
def test_an_install_from_within_the_repository_counts_if_git_tracks_it(app, monkeypatch, folder, source):
    write_files(app, {"untracked/pyproject.toml": ""})
    installed = SimpleNamespace(read_text=lambda _: json.dumps({"url": (app / folder).as_uri(), "dir_info": {}}))
    monkeypatch.setattr("torchmatrix.config.init.github.distribution", lambda _: installed)
    assert installed_source(app.resolve()) == source
