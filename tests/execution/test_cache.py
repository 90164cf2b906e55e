"""A stale result is a wrong verdict, so each way of changing a model is tried on a real run."""

import os
import shutil
import subprocess
import sys

import pytest

from support.runs import OLD, OLD_TORCH, ROOT, run_python, torchmatrix, write_files

pytestmark = pytest.mark.installs

TEMPLATE = """
import ctypes, importlib.util, os, pathlib, runpy, sqlite3, subprocess, numpy, torch
HERE = pathlib.Path(__file__).parent
AWAY = pathlib.Path(str(HERE) + "-away")  # outside the project, under a name that the source does not hold
{}
def build(): return torch.nn.Tanh()
def inputs(): return (torch.randn(3),)
"""
NATIVE = "torch.from_file(str({}), size=1, dtype=torch.uint8)"  # a read that Python cannot see
FROM_SPEC = """spec = importlib.util.spec_from_file_location('net', AWAY / ('spec' + '.p' + 'y'))
spec.loader.exec_module(importlib.util.module_from_spec(spec))"""
# For each model: what it does on import, and the file outside its project that then changes.
READERS = {
    "imports": ("import sys; sys.path.append(str(AWAY)); import helper_a", "helper_a.py"),
    "imports_in_turn": ("import sys; sys.path.append(str(AWAY)); import helper_b", "package/inner.py"),
    "opens": ("open(AWAY / 'opened').read()", "opened"),
    "opens_by_keyword": ("open(file=AWAY / 'keyword').read()", "keyword"),
    "pathlib_reads": ("(AWAY / 'pathlib').read_bytes()", "pathlib"),
    "numpy_reads": ("numpy.fromfile(AWAY / 'numpy', 'u1')", "numpy"),
    "runs_a_path": ("runpy.run_path(str(AWAY / 'settings'))", "settings"),
    "from_a_spec": (FROM_SPEC, "spec.py"),
    "from_a_hub": ("torch.hub.load(str(AWAY / 'hub'), 'net', source='local')", "hub/hubconf.py"),
    "looks_for": ("os.path.exists(AWAY / 'appears_later')", "appears_later"),
    "lists": ("list((AWAY / 'samples').glob('*'))", "samples/new"),
    "lists_deeply": ("list((AWAY / 'tree').rglob('*.txt'))", "tree/branch/new.txt"),
    "native_named": (NATIVE.format("'../project-away/named.bin'"), "named.bin"),
    "native_in_a_named_folder": (NATIVE.format("f'../project-away/shards/{1}'"), "shards/1"),
    "native_under_a_variable": (NATIVE.format("os.environ['WEIGHTS'] + '/' + str(1)"), "weights/1"),
    "declared": ("subprocess.run(['cat', AWAY / 'declared'])", "declared"),
    "variable": ("os.getenv('MODEL_SIZE')", None),
    "variable_in_a_path": ("os.path.expandvars('$MODEL_SIZE/weights')", None),
    "variable_of_a_library": ("import shutil; shutil.get_terminal_size()", None),
    "source": ("", "../project/source.py"),
}
CONFIG = f"torch: {OLD_TORCH}\nbackends: eager\nlatency_seconds: 0.01\nmeasure_memory: false\njobs: 1\n"


def cached(run):
    assert run.exit_code == 0
    return {cell["model"] for cell in run.results["cells"] if cell["cached"]}


def test_whatever_a_model_imports_or_reads_outside_its_project_is_part_of_its_key(tmp_path):
    project, away = tmp_path / "project", tmp_path / "project-away"
    files = [file for _, file in READERS.values() if file]
    write_files(away, {file: "def net(): pass\n" for file in files if "new" not in file and "later" not in file})
    write_files(away, {"helper_b.py": "import package.inner", "samples/old": "", "tree/branch/old.txt": ""})
    run_python(OLD, away, "import py_compile; py_compile.compile('spec.py')")
    statements = {name: statement for name, (statement, _) in READERS.items()}
    statements["untouched"] = "import collections; collections.UserDict(os.environ)"
    write_files(project, {f"{name}.py": TEMPLATE.format(statement) for name, statement in statements.items()})
    entries = [f"{name}.py" for name in statements if name != "declared"]
    config = CONFIG + f"models: [{', '.join(entries)}, {{file: declared.py, depends_on: ../project-away/decl*}}]"
    variables = os.environ | {"WEIGHTS": str(away / "weights")}
    assert cached(torchmatrix(project, "run", config=config, env=variables)) == set()
    assert cached(torchmatrix(project, "run", env=variables)) == set(statements)
    assert "21 cells: 21 cached" in torchmatrix(project, "plan", env=variables).printed

    for name in files:
        with (away / name).open("a") as file:
            file.write("# two\n")
    assert cached(torchmatrix(project, "run", env=variables | {"MODEL_SIZE": "large", "LINES": "777"})) == {"untouched"}
    assert [path.name.partition(".")[0] for path in tmp_path.rglob("*.pyc")] == ["spec"]


def test_so_is_every_file_of_its_project_but_our_own(tmp_path):
    def is_cached():
        return "1 cell: 1 cached" in torchmatrix(tmp_path, "plan", "--save", "plan.json").printed

    write_files(tmp_path, {"mine.py": TEMPLATE.format(NATIVE.format("'da' + 'ta/1'")), "data/1": "a", "gone": ""})
    torchmatrix(tmp_path, "run", "--out", "before", config=CONFIG + "models: mine.py")
    assert cached(torchmatrix(tmp_path, "run")) == {"mine"}
    assert torchmatrix(tmp_path, "accept", "reports").exit_code == 0
    write_files(tmp_path, {"run.log": "", ".git/HEAD": "", "env/pyvenv.cfg": ""})
    assert is_cached()
    for name in ("data/1", "added_later.py", ".hidden/weights"):
        before = (tmp_path / name).read_bytes() if (tmp_path / name).exists() else None
        write_files(tmp_path, {name: "b"})
        assert not is_cached()
        (tmp_path / name).write_bytes(before) if before else (tmp_path / name).unlink()
        assert is_cached()
    (tmp_path / "gone").unlink()
    assert not is_cached()


@pytest.mark.parametrize("statement", ["os.system('true')", "subprocess.run('true')", "ctypes.CDLL(None).getpid()"])
def test_a_model_whose_reads_cannot_be_seen_is_not_cached(tmp_path, statement):
    (tmp_path / "mine.py").write_text(TEMPLATE.format(statement))
    assert "mine is not cached" in torchmatrix(tmp_path, "run", config=CONFIG + "models: mine.py").printed
    assert "1 cell: 0 cached" in torchmatrix(tmp_path, "plan").printed


def test_so_is_all_of_our_own_code(tmp_path):
    package = shutil.copytree(ROOT / "harness" / "torchmatrix", tmp_path / "torchmatrix")
    script, seen = "from torchmatrix.execution.cache.results import own_code; print(own_code())", set()
    for name in (
        "worker/export/from_model.py",
        "environments/pythons/interpreters.py",
        "plan/cells.py",
        "environments/incompatibilities.toml",
    ):
        (package / name).write_text((package / name).read_text() + "# edited\n")
        seen.add(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert len(seen) == 4


def test_so_are_the_lock_the_settings_and_what_steers_the_kernels(tmp_path):
    (tmp_path / "mine.py").write_text(TEMPLATE.format(""))
    config = CONFIG + "models: mine.py\n"
    torchmatrix(tmp_path, "run", config=config)

    def is_cached(*flags, more="", **variables):
        printed = torchmatrix(tmp_path, "plan", *flags, config=config + more, env=os.environ | variables).printed
        return "1 cell: 1 cached" in printed

    assert is_cached(more="expected: [{model: mine}]", UNRELATED="1")
    assert not is_cached("--no-cache")
    assert not is_cached("--pin", "numpy==1.22")
    assert not is_cached("--timeout", "99")
    assert not is_cached(more="threads: 2")
    assert not is_cached(more="tolerances: [{atol: 1}]")
    assert not is_cached(ATEN_CPU_CAPABILITY="default")


def test_so_is_what_it_reads_only_during_export(tmp_path):
    (tmp_path / "scale").write_text("1")
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, signal):\n"
        "        return signal * (float(open('scale').read()) if torch.jit.is_tracing() else 1)\n"
        "def build(): return Model()\n"
        "def inputs(): return (torch.randn(3),)\n"
    )
    flags = ("run", "--backend", "torchscript", "--model", "mine.py")
    torchmatrix(tmp_path, *flags, config=CONFIG)
    assert cached(torchmatrix(tmp_path, *flags)) == {"mine"}
    (tmp_path / "scale").write_text("2")
    assert torchmatrix(tmp_path, *flags).cell()["status"] == "mismatch"


def test_a_model_edited_while_it_runs_is_not_cached(tmp_path):
    (tmp_path / "mine.py").write_text(TEMPLATE.format("with open(__file__, 'a') as file: file.write('#')"))
    torchmatrix(tmp_path, "run", config=CONFIG + "models: mine.py")
    assert "1 cell: 0 cached" in torchmatrix(tmp_path, "plan").printed
