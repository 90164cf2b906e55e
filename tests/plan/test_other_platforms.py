"""`plan --platform`, and the rules that Arm needs, with real uv."""

import shutil
from datetime import date

import pytest

from support.index_server import wheel_bytes
from support.runs import ROOT
from torchmatrix.cli.listings import show_plan
from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import UsageError
from torchmatrix.workflows.preview import preview_plan

MAC, LINUX = "aarch64-apple-darwin", "aarch64-unknown-linux-gnu"
ARM, X86_64 = ("macosx_11_0_arm64", "manylinux2014_aarch64"), ("manylinux2014_x86_64",)
PAIRS = {"1.11.0": "0.12.0", "1.12.1": "0.13.1", "1.13.1": "0.14.1", "2.0.0": "0.15.0"}
on_both = pytest.mark.parametrize("platform", [MAC, LINUX])


def publish(index, name, version, day, platforms, requires=()):
    for tag in (f"cp39-cp39-{platform}" for platform in platforms):
        index.publish_file(name, f"{name}-{version}-{tag}.whl", wheel_bytes(name, version, tag, requires, 0), day)


@pytest.fixture
def arm_index(empty_index):
    days = ("2022-03-10", "2022-08-05", "2022-12-15", "2023-03-15")
    for (torch, torchvision), day in zip(PAIRS.items(), days, strict=True):
        publish(empty_index, "torch", torch, day, ARM + X86_64)
        publish(empty_index, "torchvision", torchvision, day, X86_64, [f"torch=={torch}"])
        publish(empty_index, "torchvision", torchvision, day, ARM, ["torch==2.0.0" if torch == "2.0.0" else "torch"])
    empty_index.publish("setuptools", "60.0", "2022-01-01")
    for version, day in [("3.19.0", "2022-01-01"), ("3.20.2", "2022-09-13"), ("4.25.0", "2024-01-01")]:
        empty_index.publish("protobuf", version, day)
    publish(empty_index, "onnx", "1.12.0", "2022-06-18", X86_64, ["protobuf"])
    publish(empty_index, "onnx", "1.13.0", "2022-12-12", ARM + X86_64, ["protobuf>=3.20.2"])
    publish(empty_index, "onnx", "1.14.0", "2023-05-05", ARM + X86_64, ["protobuf>=3.20.2"])
    for version, day in [("1.11.0", "2022-03-25"), ("1.13.0", "2022-10-24")]:
        publish(empty_index, "onnxruntime", version, day, ARM + X86_64, ["protobuf"])
    return empty_index


def planned(platform, **flags):
    flags = {"model": ["digits_cnn"], "backend": ["eager"], **flags}
    return preview_plan(Selection(**flags), None, print, platform).plan.cells


def pairs(cells):
    return {(cell.versions["torch"], cell.versions["torchvision"]) for cell in cells if cell.lock}


@on_both
def test_each_torch_gets_its_own_torchvision(arm_index, platform):
    assert pairs(planned(platform, torch=[">=1.11"], as_of="today")) == set(PAIRS.items())


def test_a_pinned_torchvision_of_another_torch_is_unavailable_as_on_x86_64(arm_index):
    (cell,) = planned(MAC, torch=["1.11"], torchvision=["0.14.1"])
    assert "torchvision 0.14.1 needs torch 1.13.1, not 1.11.0" in str(cell.problem)


def test_a_range_on_x86_64_is_not_taken_for_a_pin(arm_index):
    publish(arm_index, "torch", "2.1.0", "2023-10-04", ARM)
    publish(arm_index, "torchvision", "0.16.0", "2023-10-04", ARM + X86_64, ["torch>=1.13"])
    assert pairs(planned(LINUX, torch=["2.1"])) == {("2.1.0", "0.16.0")}


def test_without_an_x86_64_wheel_it_says_that_the_pair_is_unchecked(arm_index):
    publish(arm_index, "torch", "2.1.0", "2023-10-04", ARM)
    publish(arm_index, "torchvision", "0.16.0", "2023-10-04", ARM, ["torch"])
    (cell,) = planned(LINUX, torch=["2.1"])
    assert cell.versions["torchvision"] == "0.16.0"
    assert any("does not say which torch" in note for note in cell.lock.notes)


@on_both
def test_a_requirement_without_a_wheel_at_the_date_takes_its_oldest_with_one(arm_index, platform):
    (cell,) = planned(platform, torch=["1.11"], backend=["onnxruntime"])
    assert [cell.versions[name] for name in ("onnx", "protobuf", "onnxruntime")] == ["1.13.0", "3.20.2", "1.11.0"]
    assert cell.lock.day == date(2022, 8, 5)
    assert "onnx had no wheel for this platform" in cell.lock.notes[0]


def test_a_requirement_with_a_wheel_at_the_date_keeps_it(arm_index):
    (cell,) = planned("x86_64-unknown-linux-gnu", torch=["1.11"], backend=["onnxruntime"])
    assert (cell.versions["onnx"], cell.versions["protobuf"]) == ("1.12.0", "3.19.0")


def test_a_back_end_without_a_wheel_at_the_date_still_takes_its_newest(arm_index):
    publish(arm_index, "coremltools", "5.2.0", "2022-02-22", X86_64)
    publish(arm_index, "coremltools", "6.2", "2023-02-03", ARM)
    publish(arm_index, "coremltools", "8.0", "2024-09-16", ARM)
    (cell,) = planned(MAC, torch=["1.11"], backend=["coreml"])
    assert (cell.versions["coremltools"], cell.versions["torchvision"]) == ("8.0", "0.12.0")


def test_latest_is_the_newest_with_a_wheel_there(arm_index, capsys):
    publish(arm_index, "torch", "2.1.0", "2023-10-04", X86_64)
    assert show_plan(Selection(model=["digits_cnn"], backend=["eager"], torch=["latest"]), platform=MAC) == 0
    printed = capsys.readouterr().out
    assert "torch 2.0.0, torchvision 0.15.0" in printed
    assert "1 cell for macOS 15.0 aarch64" in printed
    assert "to run" not in printed


@pytest.mark.parametrize("name", ["", "arm64", "windows", "aarch64-unknown-linux-musl", "aarch64-manylinux_2_99"])
def test_a_bad_name_is_told_the_good_ones(no_settings, name):
    with pytest.raises(UsageError, match=f"--platform: .*Write {MAC}"):
        planned(name)


def test_such_a_plan_cannot_be_saved_for_a_run(no_settings, tmp_path):
    with pytest.raises(UsageError, match="cannot be run"):
        preview_plan(Selection(), tmp_path / "plan.json", print, MAC)


def test_a_lock_file_that_differs_there_is_refused(arm_index, tmp_path):
    entries = [("1.11.0", "=="), ("1.12.1", "!=")]
    packages = (f'{{name = "torch", version = "{v}", marker = "sys_platform {op} \'darwin\'"}}' for v, op in entries)
    (tmp_path / "pylock.toml").write_text(f'lock-version = "1.0"\npackages = [{", ".join(packages)}]')
    (tmp_path / "matrix.yaml").write_text("requirements: [pylock.toml]")
    refused = []
    for platform in (MAC, LINUX):
        try:
            planned(platform)
        except UsageError as error:
            refused.append(str(error))
    assert len(refused) == 1  # the one that is not this system
    assert "pylock.toml locks torch differently" in refused[0]


@pytest.mark.installs
@pytest.mark.acceptance
@on_both
def test_the_projects_matrix_resolves_to_right_pairs(platform, tmp_path, monkeypatch):
    shutil.copy(ROOT / "matrix.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    cells = preview_plan(Selection(model=["digits_cnn"]), None, print, platform).plan.cells
    *old, newest = sorted(pairs(cells))
    assert old == [("1.11.0", "0.12.0"), ("1.12.1", "0.13.1")]
    assert pairs(planned("x86_64-unknown-linux-gnu", torch=[newest[0]], no_context=True)) == {newest}
    expected = {"eager", "torchscript", "onnxruntime", *(["coreml"] if platform == MAC else [])}
    assert [cell.problem for cell in cells if cell.backend.name in expected and not cell.lock] == []
