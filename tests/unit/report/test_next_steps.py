import shlex

import pytest
from markdown_it import MarkdownIt

from support.fakes import fails, passes
from support.runs import ROOT, write_files

NIGHTLY = (ROOT / "harness" / "torchmatrix" / "config" / "init" / "github_workflow.yml").read_text(encoding="utf-8")


def commands_of(run, folder=None):
    summary = ((folder or run.out) / "summary.md").read_text(encoding="utf-8")
    return [token.content.strip() for token in MarkdownIt().parse(summary) if token.type == "fence"]


@pytest.fixture
def broken(world):
    world.outcome_of = lambda cell: fails("ValueError: no") if cell.model.name == "net" else passes()


def test_a_green_run_offers_nothing(command):
    assert commands_of(command("run")) == []


def test_a_red_run_offers_explain_and_an_accept_that_finds_its_history(command, broken, tmp_path):
    write_files(tmp_path / "project", {"ci/other.yaml": "{torch: 2.1, backends: eager, models: [../net.py]}"})
    flags = ("--config", "ci/other.yaml", "--history", "$HOME's past")
    run = command("run", *flags)
    explain, accept = commands_of(run)
    assert (explain, accept in run.printed) == ("torchmatrix explain reports", True)
    assert commands_of(command(*shlex.split(explain)[1:])) == [accept]
    assert command(*shlex.split(accept)[1:]).exit_code == command("run", *flags).exit_code == 0


def test_a_merge_is_accepted_and_a_shard_is_not(command, broken, tmp_path):
    for number in (1, 2):
        run = command("run", "--torch", "2.0,2.1", "--shard", f"{number}/2", "--out", f"part-{number}")
        assert "torchmatrix accept" not in run.printed
    assert commands_of(command("report", "part-1", "part-2", "--history", "past"))[-1].endswith("--history past")


@pytest.mark.parametrize(("more", "flags"), [(", require: [{model: net}]", ()), ("", ("--no-history",))])
def test_accept_is_not_offered_where_it_would_change_nothing(command, broken, more, flags):
    run = command("run", *flags, config=f"{{torch: 2.1, backends: eager, models: [net.py]{more}}}")
    assert commands_of(run) == ["torchmatrix explain reports"]


def test_under_nox_the_program_is_named_by_its_path(command, broken, monkeypatch):
    monkeypatch.setenv("TORCHMATRIX_PROGRAM", ".nox/matrix/bin/torchmatrix")
    assert commands_of(command("run"))[0] == ".nox/matrix/bin/torchmatrix explain reports"


def on_github(monkeypatch, tmp_path, workflow):
    write_files(tmp_path, {".github/workflows/night.yml": workflow})
    monkeypatch.setenv("GITHUB_RUN_ID", "4711")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_WORKFLOW_REF", "team/models/.github/workflows/night.yml@refs/heads/main")


def test_on_github_the_commands_name_the_run(command, broken, monkeypatch, tmp_path):
    on_github(monkeypatch, tmp_path, NIGHTLY)
    run = command("run")
    explain, accept = commands_of(run)
    assert accept == f"gh workflow run night.yml --repo team/models -f accept=4711 -f run={run.results['id']}"
    assert "gh run download 4711 --repo team/models --name report --dir torchmatrix-report-4711" in explain
    assert explain.endswith("\ntorchmatrix explain torchmatrix-report-4711")
    assert "give the run id 4711" in (run.out / "index.html").read_text(encoding="utf-8")


def test_a_workflow_of_the_users_own_is_not_taken_to_accept_runs(command, broken, monkeypatch, tmp_path):
    on_github(monkeypatch, tmp_path, "on: push")
    run = command("run")
    assert commands_of(run)[1] == f"torchmatrix accept reports --run {run.results['id']}"
    assert "GitHub run 4711" in run.printed


def test_a_workflow_is_given_only_the_inputs_that_it_has(command, broken, monkeypatch, tmp_path):
    on_github(monkeypatch, tmp_path, "if: ${{ inputs.accept }}")
    assert commands_of(command("run"))[1].endswith("-f accept=4711")


def test_a_named_baseline_is_replaced_and_not_accepted(command, world):
    command("run", "--out", "old")
    world.outcome_of = lambda _: fails("ValueError: no")
    for words in (
        ("run", "--no-cache", "--baseline", "old"),
        ("run", "--no-cache"),
        ("report", "reports", "--baseline", "old"),
    ):
        printed = command(*words).printed
        assert ("to `--baseline` from now on" in printed) == ("old" in words) != ("torchmatrix accept" in printed)
