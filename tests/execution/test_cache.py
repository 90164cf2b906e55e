"""A stale result is a wrong verdict, so each way of changing a model is tried on a real run."""

import os

import pytest

from support.runs import OLD_TORCH, torchmatrix

pytestmark = pytest.mark.installs

TEMPLATE = """
import ctypes, os, pathlib, numpy, torch
HERE = pathlib.Path(__file__).parent
{}
def build(): return torch.nn.Tanh()
def inputs(): return (torch.randn(3),)
"""
NATIVE = "ctypes.CDLL(None).open(os.fsencode({}), 0)"  # a read that Python cannot see
# For each model: what it does on import, and the file that then changes.
READERS = {
    "source": ("", "source.py"),
    "imports": ("import helper_a", "helper_a.py"),
    "imports_in_turn": ("import helper_b", "package/inner.py"),
    "optional_import": ("try: import added_later\nexcept ImportError: pass", "added_later.py"),
    "opens": ("open('opened' + '_data').read()", "opened_data"),
    "pathlib_reads": ("(HERE / ('pathlib' + '_data')).read_bytes()", "pathlib_data"),
    "numpy_reads": ("numpy.fromfile('numpy' + '_data', 'u1')", "numpy_data"),
    "looks_for": ("os.path.exists('appears' + '_later')", "appears_later"),
    "lists": ("list((HERE / 'samples').glob('*'))", "samples/new"),
    "native_named": (NATIVE.format("HERE / 'weights' / 'named.bin'"), "weights/named.bin"),
    "native_formatted": (NATIVE.format("f'{HERE}/shard{1}.bin'"), "shard1.bin"),
    "declared": (NATIVE.format("'declared' + '_data'"), "declared_data"),
    "variable": ("os.getenv('MODEL_SIZE')", None),
    "variable_in_a_path": ("os.path.expandvars('$MODEL_SIZE/weights')", None),
    "variable_of_a_library": ("import shutil; shutil.get_terminal_size()", None),
}
CONFIG = f"torch: {OLD_TORCH}\nbackends: eager\nlatency_seconds: 0.01\n"


def cached(run):
    assert run.exit_code == 0
    return {cell["model"] for cell in run.results["cells"] if cell["cached"]}


def test_whatever_a_model_imports_or_reads_is_part_of_its_key(tmp_path):
    for name, (_, changing) in READERS.items():
        if changing and name not in ("optional_import", "looks_for", "lists"):
            (tmp_path / changing).parent.mkdir(exist_ok=True)
            (tmp_path / changing).write_text("# one\n")
    (tmp_path / "samples").mkdir()
    (tmp_path / "helper_b.py").write_text("import package.inner")
    for name, (statement, _) in {
        **READERS,
        "untouched": ("import collections; collections.UserDict(os.environ)", None),
    }.items():
        (tmp_path / f"{name}.py").write_text(TEMPLATE.format(statement))
    entries = [f"{name}.py" for name in [*READERS, "untouched"] if name != "declared"]
    config = CONFIG + f"models: [{', '.join(entries)}, {{file: declared.py, depends_on: declared_*}}]"
    assert cached(torchmatrix(tmp_path, "run", config=config)) == set()
    assert cached(torchmatrix(tmp_path, "run")) == {*READERS, "untouched"}
    assert "16 cells: 16 cached" in torchmatrix(tmp_path, "plan").printed

    for _, changing in READERS.values():
        if changing:
            with (tmp_path / changing).open("a") as file:
                file.write("# two\n")
    assert cached(torchmatrix(tmp_path, "run", env=os.environ | {"MODEL_SIZE": "large", "LINES": "777"})) == {
        "untouched"
    }
    assert not list(tmp_path.rglob("__pycache__"))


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
