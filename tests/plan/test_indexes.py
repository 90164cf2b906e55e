"""Plans over several indexes: PyTorch's CPU builds, and a company's packages."""

import dataclasses
import json
import subprocess
import sys
import tomllib

import pytest

from support import records
from support.index_server import PLATFORM, IndexServer
from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import UsageError
from torchmatrix.diagnosis.repro.model_sources import Sources
from torchmatrix.diagnosis.repro.script import Draft, write_script
from torchmatrix.environments.index.settings import PYTORCH_CPU_INDEX
from torchmatrix.environments.platforms import parse_platform
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.saved_plan import SavedPlan
from torchmatrix.plan.selected_plan import plan_part
from torchmatrix.targets.transports import read_matrix

pytestmark = pytest.mark.skipif(
    "x86_64" not in PLATFORM or sys.platform != "linux", reason="the +cpu wheels are for it"
)
MAC, ARM = "macosx_11_0_arm64", "manylinux_2_28_aarch64"
PYTHONS = (11, 12)
PAIRS = [("2.5.0", "0.20.0", "2024-10-17"), ("2.6.0", "0.21.0", "2025-01-29")]


@pytest.fixture
def cpu_index(index):
    """As PyTorch's: undated HTML, plain macOS wheels beside Linux's +cpu, old dependencies, and 403 for the rest."""
    server = IndexServer()
    server.dated, server.html, server.missing_status = False, True, 403
    for torch, vision, day in PAIRS:
        for build, platform in [("+cpu", PLATFORM), ("", MAC)]:
            server.publish("torch", torch + build, "", PYTHONS, platform=platform)
            for name, version in [("torchvision", vision), ("torchaudio", torch)]:
                server.publish(name, version + build, "", PYTHONS, [f"torch=={torch}", "numpy"], platform=platform)
        server.publish("torch", f"{torch}+cpu", "", PYTHONS, platform=ARM)
        server.publish("torchvision", vision, "", PYTHONS, [f"torch=={torch}"], platform=ARM)
        index.publish("torchaudio", torch, day, PYTHONS, [f"torch=={torch}"])
        for platform in (MAC, ARM):
            index.publish("torch", torch, day, PYTHONS, platform=platform)
            index.publish("torchvision", vision, day, PYTHONS, [f"torch=={torch}", "numpy"], platform=platform)
    for platform in (MAC, ARM):
        index.publish("numpy", "2.0.0", "2024-06-16", PYTHONS, platform=platform)
    server.publish("numpy", "1.22.0", "", PYTHONS)
    yield server
    server.close()


@pytest.fixture
def company(index, monkeypatch):
    server = IndexServer()
    server.dated = False
    monkeypatch.setenv("UV_INDEX", server.url)
    yield server
    server.close()


@pytest.fixture
def own_model(tmp_path):
    (tmp_path / "net.py").write_text("def build(): ...\ndef inputs(): ...\n")
    return ["net.py"]


def builds(cell):
    assert cell.lock, cell.problem
    return cell.versions["torch"], cell.versions["torchvision"]


def planned(platform=None, **flags):
    selection = Selection(model=["digits_cnn"], backend=["eager"], **flags)
    matrix = read_matrix(selection)
    tools = Toolbox(print, matrix.settings.indexes, platform=platform and parse_platform(platform))
    return plan_part(matrix, selection, tools, obtain_pythons=False), matrix


@pytest.mark.parametrize("key", ["indexes", "cpu_builds"])
def test_the_cpu_index_gives_both_cpu_builds(plan, cpu_index, key):
    dated, newest = plan(f"{key}: {cpu_index.url}", torch=["2.5.0,latest"]).cells
    assert [builds(dated), builds(newest)] == [("2.5.0+cpu", "0.20.0+cpu"), ("2.6.0+cpu", "0.21.0+cpu")]
    assert (str(dated.lock.day), dated.versions["numpy"], newest.versions["numpy"]) == ("2025-01-29", "2.0.0", "2.0.0")


@pytest.mark.parametrize("key", ["indexes", "cpu_builds"])
@pytest.mark.parametrize(
    ("platform", "wanted"), [("macos", ("2.5.0", "0.20.0")), ("aarch64-unknown-linux-gnu", ("2.5.0+cpu", "0.20.0"))]
)
def test_arm_takes_what_the_cpu_index_has_for_it(cpu_index, tmp_path, key, platform, wanted):
    (tmp_path / "matrix.yaml").write_text(f"{key}: {cpu_index.url}\ntorch: 2.5")
    assert builds(planned(platform)[0].cells[0]) == wanted


def test_torchaudio_is_of_the_same_build(plan, cpu_index, own_model):
    (cell,) = plan(f"cpu_builds: {cpu_index.url}\nrequirements: torchaudio", model=own_model, torch=["2.5"]).cells
    assert cell.versions["torchaudio"] == "2.5.0+cpu"


def test_a_cpu_index_in_pips_settings_never_mixes_builds(plan, index, cpu_index, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", cpu_index.url)
    plain, cpu = plan(torch=["2.6,2.6.0+cpu"]).cells
    assert [builds(plain), builds(cpu)] == [("2.6.0", "0.21.0"), ("2.6.0+cpu", "0.21.0+cpu")]


def test_an_exact_version_means_the_only_build_with_a_wheel(plan, cpu_index, monkeypatch):
    cpu_index.missing_status = 404
    monkeypatch.setenv("UV_INDEX", cpu_index.url)
    assert builds(plan(torch=["2.5.0"]).cells[0]) == ("2.5.0+cpu", "0.20.0+cpu")


def test_a_release_that_the_cpu_index_lacks_and_a_gpu_take_the_usual_build(plan, cpu_index):
    made = plan(f"cpu_builds: {cpu_index.url}", torch=["1.12,2.6"], target=["cpu,cuda"])
    got = {(cell.target.name, cell.axes["torch"]): builds(cell) for cell in made.cells}
    assert got == {
        ("cpu", "1.12.1"): ("1.12.1", "0.13.1"),
        ("cpu", "2.6.0+cpu"): ("2.6.0+cpu", "0.21.0+cpu"),
        ("cuda", "1.12.1"): ("1.12.1", "0.13.1"),
        ("cuda", "2.6.0"): ("2.6.0", "0.21.0"),
    }
    assert plan(torch=["2.6"], backend=["tensorrt"]).cells[0].torch == "2.6.0"


def test_the_cpu_index_is_enough_where_the_usual_one_has_no_torch(plan, index, cpu_index):
    del index.projects["torch"], index.projects["torchvision"]
    assert builds(plan(f"cpu_builds: {cpu_index.url}", torch=["2.5"]).cells[0]) == ("2.5.0+cpu", "0.20.0+cpu")


def test_a_held_cpu_build_stays_when_a_newer_one_comes(plan, index, cpu_index):
    made = plan(f"cpu_builds: {cpu_index.url}", torch=["2.6"])
    for server, version in [(index, "0.21.1"), (cpu_index, "0.21.1+cpu")]:
        server.publish("torchvision", version, "2025-02-01", PYTHONS, ["torch==2.6.0", "numpy"])
    locker, (cell,) = Toolbox(print, made.settings.indexes).locker, made.cells
    stacks = (
        dataclasses.replace(cell.export_env.stack("era"), held=held) for held in (tuple(cell.lock.packages.items()), ())
    )
    assert [locker.lock(stack, "3.12").packages["torchvision"] for stack in stacks] == ["0.21.0+cpu", "0.21.1+cpu"]


def test_cpu_builds_take_no_private_name_to_another_index(plan, index, cpu_index, company, own_model):
    company.publish("acme", "1.0", "")
    index.publish("acme", "99.0", "2020-01-01")
    (cell,) = plan(f"cpu_builds: {cpu_index.url}\nrequirements: acme", model=own_model, torch=["2.5"]).cells
    assert (cell.versions["torch"], cell.versions["acme"]) == ("2.5.0+cpu", "1.0")
    assert not [path for path, _ in index.answered + cpu_index.answered if "acme" in path]


def test_a_mirror_of_pytorchs_index_may_hold_private_packages_too(plan, index, cpu_index, own_model):
    cpu_index.publish("acme", "1.0", "")
    index.publish("acme", "99.0", "2020-01-01")
    (cell,) = plan(f"indexes: {cpu_index.url}\nrequirements: acme", model=own_model, torch=["2.5"]).cells
    assert [cell.versions[name] for name in ("torch", "numpy", "acme")] == ["2.5.0+cpu", "2.0.0", "1.0"]


def test_pytorchs_index_supplies_a_nightly_with_its_triton_and_nothing_else(plan, index, cpu_index, monkeypatch):
    nightly = "2.8.0.dev20250301+cu128"
    cpu_index.publish("torch", nightly, "", PYTHONS, ["pytorch-triton==3.3+git1", "protobuf"])
    cpu_index.publish("torchvision", "0.23.0.dev20250301+cu128", "", PYTHONS, [f"torch=={nightly}", "numpy"])
    cpu_index.publish("pytorch-triton", "3.3+git1", "", PYTHONS)
    cpu_index.publish("protobuf", "99.0", "")
    monkeypatch.setattr("torchmatrix.environments.index.settings._PYTORCH_HOSTS", "localhost")
    (cell,) = plan(index=[cpu_index.url.replace("127.0.0.1", "localhost")], torch=["nightly"], no_context=True).cells
    assert builds(cell) == (nightly, "0.23.0.dev20250301+cu128")
    assert [cell.versions[name] for name in ("pytorch-triton", "protobuf", "numpy")] == ["3.3+git1", "4.21.0", "2.0.0"]
    assert not cpu_index.asked_about("protobuf")


def test_nvidias_index_supplies_tensorrts_libraries_and_nothing_else(plan, index, own_model, monkeypatch):
    nvidia = IndexServer()
    nvidia.dated, nvidia.html = False, True
    nvidia.publish("tensorrt-cu12-libs", "10.3.0", "", PYTHONS)
    nvidia.publish("protobuf", "99.0", "")
    index.publish("tensorrt-cu12", "10.3.0", "2024-08-01", requires=["tensorrt-cu12-libs==10.3.0", "protobuf"])
    index.publish_file("tensorrt-cu12-libs", "tensorrt_cu12_libs-10.3.0.tar.gz", b"a stub", "2024-08-01")
    monkeypatch.setattr("torchmatrix.environments.index.settings._NVIDIA_HOSTS", ["localhost"])
    flags = {"index": [nvidia.url.replace("127.0.0.1", "localhost")], "requirements": ["tensorrt-cu12"]}
    (cell,) = plan(model=own_model, torch=["2.5"], **flags).cells
    nvidia.close()
    assert (cell.versions["tensorrt-cu12-libs"], cell.versions["protobuf"]) == ("10.3.0", "4.21.0")


def test_cpu_builds_install_from_a_mirror_whose_password_is_not_stored(plan, cpu_index, tmp_path):
    cpu_index.password = "s3cret-word"
    python = "{}.{}".format(*sys.version_info)
    made = plan(f"cpu_builds: http://me:s3cret-word@{cpu_index.host}/simple", torch=["2.6"], python=[python])
    tools = Toolbox(print, made.settings.indexes)
    with tools.store.use(made.cells[0].lock, tools.interpreters.obtain(python)) as installed:
        code = "import torch, torchvision; print(torch.__version__, torchvision.__version__)"
        assert subprocess.check_output([installed, "-c", code], text=True).split() == ["2.6.0+cpu", "0.21.0+cpu"]
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert [path for path in files if b"s3cret-word" in path.read_bytes()] == []


def test_a_repro_script_finds_the_cpu_builds_by_itself(plan, cpu_index, own_model, tmp_path):
    python = "{}.{}".format(*sys.version_info)
    made = plan(f"cpu_builds: {cpu_index.url}", model=own_model, torch=["2.6"], python=[python])
    sources, failure = Sources({"torchmatrix_model": str(tmp_path / "net.py")}), records.cell("2.6.0+cpu", "fail", "No")
    script = write_script(made.cells[0], failure, sources, Draft(plain=False), made.cells[0].lock)
    header = script[: script.index("# ///\n")] + "# ///\n"
    (tmp_path / "repro.py").write_text(f"{header}import numpy, torch; print(numpy.__version__, torch.__version__)")
    command = [sys.executable, "-m", "uv", "run", "--no-cache", "--python", sys.executable, "repro.py"]
    assert subprocess.check_output(command, text=True).split() == ["2.0.0", "2.6.0+cpu"]


def test_cpu_builds_is_a_switch_or_an_address(select):
    assert [index.url for index in select("cpu_builds: true").settings.indexes] == [PYTORCH_CPU_INDEX]
    assert select("{cpu_builds: true, profiles: {gpu: {cpu_builds: false}}}", profile="gpu").settings.indexes == []
    for value in ("maybe", "[true]"):
        with pytest.raises(UsageError, match="true, false, or the address"):
            select(f"cpu_builds: {value}")


@pytest.mark.parametrize("key", ["indexes", "cpu_builds"])
@pytest.mark.parametrize("asked", ["2.5", "2.5.0+cpu"])
def test_a_saved_cpu_plan_takes_the_plain_build_on_macos(index, cpu_index, tmp_path, monkeypatch, key, asked):
    (tmp_path / "matrix.yaml").write_text(f"{key}: {cpu_index.url}\ntorch: {asked}\nas_of: today")
    made, matrix = planned()
    (tmp_path / "plan.json").write_text(SavedPlan.of(made, matrix).model_dump_json())
    index.publish("numpy", "2.1.0", "2025-06-01", PYTHONS, platform=MAC)
    monkeypatch.setattr("torchmatrix.plan.saved_plan.this_platform", lambda: "macos-aarch64")
    (cell,) = planned("macos", plan=tmp_path / "plan.json")[0].cells
    assert (builds(made.cells[0]), builds(cell)) == (("2.5.0+cpu", "0.20.0+cpu"), ("2.5.0", "0.20.0"))
    assert (cell.id, cell.axes["torch"], cell.versions["numpy"]) == (made.cells[0].id, "2.5.0", "2.0.0")


def test_a_plan_from_macos_takes_the_cpu_build_on_linux(cpu_index, tmp_path):
    (tmp_path / "matrix.yaml").write_text(f"cpu_builds: {cpu_index.url}\ntorch: 2.5")
    saved = SavedPlan.of(*planned("macos")).model_copy(update={"platform": "macos-aarch64"})
    (tmp_path / "plan.json").write_text(saved.model_dump_json())
    assert builds(planned(plan=tmp_path / "plan.json")[0].cells[0]) == ("2.5.0+cpu", "0.20.0+cpu")


@pytest.mark.parametrize("strategy", ["first-index", "unsafe-best-match"])
def test_a_private_packages_dependencies_need_no_date(plan, index, company, own_model, monkeypatch, tmp_path, strategy):
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    company.publish("acme", "1.0", "")  # which uv would quietly fall back on
    company.publish("acme", "2.0", "", requires=["acme-layers", "protobuf"])
    company.publish("acme-layers", "1.0", "", requires=["Acme.Ops"])
    company.publish("acme-ops", "3.0", "")
    (cell,) = plan("requirements: acme", model=own_model, torch=["1.11"], as_of="2022-04-01").cells
    (in_era,) = plan(model=own_model, torch=["1.11"]).cells
    wanted = {"acme": "2.0", "acme-layers": "1.0", "acme-ops": "3.0", "protobuf": "3.20.0", "numpy": "1.22.0"}
    assert wanted.items() <= cell.versions.items()
    # uv's own way to say so is an entry for the index.
    (tmp_path / "uv.toml").write_text(f"[[index]]\nurl = {json.dumps(company.url)}\nexclude-newer = false")
    (tmp_path / "in.txt").write_text("acme\nsetuptools\ntorchvision\ntorch==1.11.0")
    monkeypatch.delenv("UV_INDEX")
    options = ["--config-file", "uv.toml", "--exclude-newer", "2022-06-28T23:59:59Z", "--format", "pylock.toml"]
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        "in.txt",
        "--no-cache",
        "--python",
        sys.executable,
        *options,
    ]
    listed = subprocess.check_output([*command, "--python-version", in_era.lock.python], text=True)
    assert {entry["name"]: entry["version"] for entry in tomllib.loads(listed)["packages"]} == in_era.lock.packages


def test_an_indexs_own_date_does_not_overrule_the_era(plan, index, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.url}"\ndefault = true\nexclude-newer = "7 days"')
    assert plan(torch=["1.11"]).cells[0].versions["numpy"] == "1.23.0"


def test_the_era_holds_on_an_index_that_serves_html(plan, index):
    index.html = True
    made = plan(torch=["1.11"])
    assert (str(made.cells[0].lock.day), made.cells[0].versions["numpy"], made.notes) == ("2022-06-28", "1.23.0", [])
