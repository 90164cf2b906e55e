"""A locked package is a file from one source. With real uv, against indexes on loopback."""

import hashlib
import io
import subprocess
import sys
import tarfile

import pytest
import tomli_w

from support import records
from support.index_server import IndexServer, wheel_bytes
from support.locks import DAY, MODEL, PRIVATE, PYTHON, is_private
from support.runs import torchmatrix, write_files
from torchmatrix.core.errors import HarnessError, Unavailable, UsageError
from torchmatrix.diagnosis.repro.model_sources import Sources
from torchmatrix.diagnosis.repro.script import Draft, write_script
from torchmatrix.environments.store.installing import located
from torchmatrix.environments.store.store import unbuilt_in
from torchmatrix.plan.variants import Variants, moved_too

WHEEL = "kit-1.0-py3-none-any.whl"


@pytest.fixture
def mirror():
    server = IndexServer()
    yield server
    server.close()


def replace_file(server, name, filename, content):
    server.projects[name] = [file for file in server.projects[name] if file["filename"] != filename]
    server.publish_file(name, filename, content, DAY)


def test_a_file_that_has_lost_its_hash_is_an_error_that_names_its_source(shop):
    shop.lock("kit")
    replace_file(shop.company, "kit", WHEEL, wheel_bytes("kit", "1.0", "py3-none-any", (), 1))
    with pytest.raises(HarnessError, match=f"uv.lock takes kit 1.0 from {shop.company.url}, and neither"):
        shop.install(shop.cell())


def test_so_is_a_vendored_wheel_that_has(shop):
    write_files(shop.folder, {WHEEL: shop.company.files[WHEEL]})
    shop.lock("kit", uv={"sources": {"kit": {"path": WHEEL}}})
    write_files(shop.folder, {WHEEL: shop.usual.files[WHEEL]})
    with pytest.raises(HarnessError, match=f"takes kit 1.0 from file:.*{WHEEL}.*Hash mismatch"):
        shop.install(shop.cell())


def test_a_mirror_with_the_locked_file_stands_in_for_its_source_and_a_namesake_never_does(shop, mirror):
    shop.lock("kit")
    shop.company.broken_paths = "/"
    with pytest.raises(HarnessError, match=shop.company.url):
        shop.install(shop.cell())
    mirror.publish("kit", "1.0", DAY, padding=PRIVATE)
    mirror.publish("kit", "2.0", DAY)
    assert is_private(shop.install(shop.cell(index=[mirror.url]))["kit"])
    (latest,) = shop.plan(index=[mirror.url], pin=["kit==latest"]).cells
    assert f"takes kit from {shop.company.url}, which lists no other release" in str(latest.problem)
    assert shop.cell(index=[f"company={mirror.url}"], pin=["kit==latest"]).versions["kit"] == "2.0"


def test_a_folder_of_wheels_is_a_mirror_too(shop, monkeypatch):
    write_files(shop.folder, {f"wheels/{WHEEL}": shop.company.files[WHEEL]})
    digest = hashlib.sha256(shop.company.files[WHEEL]).hexdigest()
    write_files(shop.folder, {"locked.txt": f"torch==2.5.0\nkit==1.0 --hash=sha256:{digest}"})
    monkeypatch.setenv("UV_FIND_LINKS", "wheels")
    assert is_private(shop.install(shop.cell(requirements=["locked.txt"], torch=["locked"]))["kit"])


def test_a_file_without_a_locked_hash_comes_only_from_its_source(shop):
    locked = shop.lock("kit")
    digest = hashlib.sha256(shop.company.files[WHEEL]).hexdigest()
    write_files(shop.folder, {"uv.lock": locked.replace(f', hash = "sha256:{digest}"', "")})
    shop.company.broken_paths = "/"
    with pytest.raises(HarnessError, match=shop.company.url):
        shop.install(shop.cell())
    shop.company.broken_paths = None
    assert is_private(shop.install(shop.cell())["kit"])


def test_a_source_gets_the_login_for_its_name(shop, monkeypatch):
    shop.lock("kit")
    shop.company.password = "s3cret-word"
    monkeypatch.setenv("UV_INDEX_COMPANY_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_COMPANY_PASSWORD", "s3cret-word")
    assert is_private(shop.install(shop.cell(torch=["2.6"]))["kit"])


@pytest.mark.parametrize("overrides", [[], ["kit>=1"]], ids=["plain", "overridden"])
def test_latest_and_trials_move_a_package_only_within_its_source(shop, overrides):
    shop.lock("kit", uv={"override-dependencies": overrides})
    shop.company.publish("kit", "1.1", DAY, padding=PRIVATE)
    locked, latest = shop.cell(), shop.cell(pin=["kit==latest"], torch=["latest"])
    variants = Variants(shop.tools, "era")
    trials = [variants.vary(locked, {"kit": "1.1"}, swap_with=latest), variants.vary(latest, {"torch": "2.5.0"})]
    for cell in (latest, *trials):
        assert (cell.versions["kit"], is_private(shop.install(cell)["kit"])) == ("1.1", True)
    assert is_private(shop.install(shop.cell(torch=["latest"]))["kit"])
    assert variants.vary(locked, {"kit": "99.0"}).lock is None
    assert not shop.usual.asked_about("kit")


def test_a_private_package_of_another_extra_keeps_its_source_when_something_else_needs_it(shop):
    shop.lock(more={"optional-dependencies": {"export": ["kit"]}})
    shop.usual.publish("wrapper", "1.0", DAY, requires=["kit"])
    assert "kit" not in shop.cell().versions
    assert is_private(shop.install(shop.cell(requirements=["uv.lock", "wrapper"]))["kit"])
    assert not shop.usual.asked_about("kit")


def test_an_extra_of_a_locked_package_brings_its_dependencies(shop):
    needs = ["helper; extra == 'more'\nProvides-Extra: more"]
    shop.usual.publish("parent", "1.0", DAY, requires=needs)
    shop.lock("parent")
    assert "helper" in shop.cell(requirements=["uv.lock", "parent[more]"]).versions


def test_the_same_version_from_another_index_is_a_change_that_a_trial_can_swap(shop):
    private = shop.lock("kit")
    assert shop.upgrade(private).pairs == []
    shop.lock("kit==1.0", uv={"sources": {}})
    ((before, after),) = shop.upgrade(private).pairs
    assert list(moved_too(before, after, ())) == ["kit"]
    variants = Variants(shop.tools, "era")
    swaps = [variants.vary(one, {"kit": "1.0"}, swap_with=other) for one, other in ((before, after), (after, before))]
    assert [is_private(shop.install(cell)["kit"]) for cell in (before, after, *swaps)] == [True, False, False, True]


def test_a_local_version_is_a_change(shop):
    shop.company.publish("kit", "1.0+corp.1", DAY)
    earlier = shop.lock("kit")
    shop.company.publish("kit", "1.0+corp.2", DAY)
    shop.lock("kit", options=["--upgrade"])
    assert [cell.versions["kit"] for cell in shop.upgrade(earlier).pairs[0]] == ["1.0+corp.1", "1.0+corp.2"]


def test_a_git_package_keeps_its_commit(shop):
    shop.usual.publish_source("kit", "1.0", DAY)
    with tarfile.open(fileobj=io.BytesIO(shop.usual.files["kit-1.0.tar.gz"])) as archive:
        archive.extractall(shop.folder.parent, filter="data")
    repository = shop.folder.parent / "kit-1.0"

    def commit_with(padding):
        write_files(repository, {WHEEL: wheel_bytes("kit", "1.0", "py3-none-any", (), padding)})
        for words in (["init"], ["add", "."], ["commit", "--message", "a step"]):
            subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", *words], cwd=repository, check=True)

    commit_with(PRIVATE)
    earlier = shop.lock("kit", uv={"sources": {"kit": {"git": repository.as_uri()}}})
    commit_with(1)
    assert all(is_private(shop.install(cell)["kit"]) for cell in shop.plan(torch=["locked,latest"]).cells)
    shop.lock("kit", uv={"sources": {"kit": {"git": repository.as_uri()}}}, options=["--upgrade"])
    assert [is_private(shop.install(cell)["kit"]) for cell in shop.upgrade(earlier).pairs[0]] == [True, False]


def test_a_model_gets_the_packages_of_the_member_that_holds_it(shop):
    member = {"project": {"name": "vision", "version": "1", "dependencies": ["torch", "helper"]}}
    write_files(shop.folder, {"vision/pyproject.toml": tomli_w.dumps(member), "vision/eye.py": MODEL})
    earlier = shop.lock("kit", uv={"workspace": {"members": ["vision"]}})
    cells = shop.plan(model=["net.py", "vision/eye.py", "digits_cnn"]).cells
    assert [{"kit", "helper"} & cell.versions.keys() for cell in cells] == [{"kit"}, {"helper"}, set()]
    shop.usual.publish("helper", "3.0", DAY)
    shop.lock("kit", uv={"workspace": {"members": ["vision"]}}, options=["--upgrade-package", "helper"])
    planned = shop.upgrade(earlier, model=["net.py", "vision/eye.py"])
    assert ([after.model.name for _, after in planned.pairs], planned.unchanged) == (["eye"], 1)


def test_uvs_overrides_exclusions_and_metadata_hold_also_beside_another_torch(shop):
    shop.usual.publish("strict", "1.0", DAY, requires=["helper<1", "unwanted"])
    shop.usual.publish("early", "0.1b1", DAY)
    shop.usual.publish("careless", "1.0", DAY, requires=["nowhere"])
    settings = {
        "override-dependencies": [{"package": {"name": "strict"}, "dependencies": ["helper>=2"]}],
        "exclude-dependencies": ["unwanted"],
        "dependency-metadata": [{"name": "careless", "requires-dist": ["numpy"]}],
    }
    shop.lock("strict", "careless", "early", uv=settings)
    for cell in shop.plan(torch=["locked,latest"]).cells:
        assert cell.lock.packages.keys() == {"torch", "torchvision", "strict", "careless", "early", "helper", "numpy"}


def test_a_projects_override_frees_its_own_packages_and_none_that_we_add(shop):
    shop.usual.publish("helper", "3.0", DAY)
    for name in ("strict", "exporter"):
        shop.usual.publish(name, "1.0", DAY, requires=["helper<1"])
    shop.usual.publish("added", "1.0", DAY)
    shop.usual.publish("added", "2.0", DAY, requires=["helper<1"])
    shop.lock("strict", uv={"override-dependencies": ["helper>=2"]})
    cells = shop.plan(torch=["locked,latest"], requirements=["uv.lock", "added"]).cells
    assert [(cell.versions["helper"], cell.versions["added"]) for cell in cells] == [("3.0", "1.0")] * 2
    assert Variants(shop.tools, "era").vary(cells[0], {"helper": "2.0.0"}).versions["helper"] == "2.0.0"
    shop.lock(more={"optional-dependencies": {"export": ["exporter"]}}, uv={"override-dependencies": ["helper>=2"]})
    assert "helper" not in shop.cell().versions
    assert shop.cell(requirements=["uv.lock", "exporter"]).versions["helper"] == "3.0"


@pytest.fixture
def conflicting(shop):
    """Its extras take torch from a CPU index and from the usual one."""
    for name, version, needs in [("torch", "2.5.0+cpu", []), ("torchvision", "0.20.0+cpu", ["torch==2.5.0"])]:
        shop.company.publish(name, version, DAY, requires=needs)
    shop.usual.publish("windows-only", "1.0", DAY)
    shop.usual.publish("torchcodec", "0.1", DAY)
    shop.company.publish("torchcodec", "0.1+cpu", DAY)
    extras = {"cpu": ["torch==2.5.0", "torchvision", "torchcodec"], "gpu": ["torch==2.6.0", "torchvision"]}
    project = {"dependencies": ["windows-only; sys_platform == 'win32'"], "optional-dependencies": extras}
    sources = {name: [{"index": "company", "extra": "cpu"}] for name in ("torch", "torchvision", "torchcodec")}
    return shop.lock(more=project, uv={"conflicts": [[{"extra": "cpu"}, {"extra": "gpu"}]], "sources": sources})


def test_extras_that_conflict_are_chosen_by_name(shop, conflicting):
    cpu, gpu = (shop.cell(extra=[name]).lock.packages for name in ("CPU", "gpu"))
    assert (cpu, gpu["torch"]) == (
        {"torch": "2.5.0+cpu", "torchcodec": "0.1+cpu", "torchvision": "0.20.0+cpu"},
        "2.6.0",
    )
    for flags, words in [
        ({}, "Say which you use: --extra cpu or --extra gpu"),
        ({"extra": ["cpu,gpu"]}, "uv cannot export uv.lock: .*incompatible"),
        ({"extra": ["cpuu"]}, "uv.lock has no extra `cpuu`. Did you mean cpu"),
        ({"group": ["dev"]}, "uv.lock has no group `dev`"),
        ({"extra": ["cpu"], "requirements": []}, "needs a uv.lock"),
    ]:
        with pytest.raises(UsageError, match=words):
            shop.plan(**flags)


def test_init_chooses_the_cpu_extra_and_the_back_ends_that_tests_export_to(shop, conflicting):
    test = "from torch import jit\n@jit.script\ndef helper(): ...\ndef test_it(net):\n    jit.script(net)"
    write_files(shop.folder, {"tests/test_net.py": test, "train.py": "import torch\ntorch.compile(1)"})
    printed = torchmatrix(shop.folder, "init").printed
    assert "extras: [cpu]  # the CPU extra. It excludes gpu." in printed
    assert "# tests/test_net.py exports to torchscript.\nbackends: [eager, torchscript]" in printed
    assert "torch 2.5.0+cpu" in torchmatrix(shop.folder, "plan").printed


def test_the_plain_build_stands_in_for_a_cpu_build_and_the_report_says_so(shop, conflicting):
    shop.company.broken_paths = "/"
    planned = shop.plan(extra=["cpu"])
    assert shop.install(planned.cells[0])["torch"] == "__version__ = '2.5.0'\n"
    assert planned.notes == [
        "The plain build stands in for torch 2.5.0+cpu, torchcodec 0.1+cpu, torchvision 0.20.0+cpu of uv.lock."
    ]
    rebuilt = hashlib.sha256(shop.company.files["torch-2.5.0+cpu-py3-none-any.whl"]).hexdigest()
    assert len(shop.upgrade(conflicting.replace(rebuilt, "1" * 64), extra=["cpu"]).pairs) == 1


def test_nothing_stands_in_for_another_build(shop):
    shop.company.publish("torch", "2.5.0+rocm6.2", DAY)
    shop.lock(uv={"sources": {"torch": {"index": "company"}}})
    shop.company.broken_paths = "/"
    with pytest.raises(HarnessError, match=r"takes torch 2.5.0\+rocm6.2 from"):
        shop.install(shop.cell())


def test_a_package_that_does_not_build_is_left_out_and_the_next_is_built(shop):
    shop.usual.publish_source("sound", "1.0", DAY, builds=False)
    shop.usual.publish("sound", "1.0", DAY, pythons=[sys.version_info.minor], platform="win_amd64")
    shop.usual.publish_source("text", "1.0", DAY)
    shop.lock("sound", "text")
    for cell in shop.plan(torch=["locked,latest"]).cells:
        assert shop.install(cell).keys() == {"torch", "torchvision", "text"}
        assert unbuilt_in(shop.tools.store.root, cell.lock) == {"sound": "fatal error: sound.h: No such file"}


def test_a_python_with_wheels_comes_before_a_newer_one_without(shop):
    shop.usual.publish_source("fast", "1.0", DAY)
    shop.usual.publish("fast", "1.0", DAY, pythons=[sys.version_info.minor])
    shop.lock("fast", more={"requires-python": f">={PYTHON}"})
    assert shop.cell(python=[]).lock.python.startswith(f"{PYTHON}.")


def test_a_latest_that_does_not_resolve_leaves_the_locked_cell(shop):
    shop.lock()
    shop.usual.publish("torch", "2.7.0", DAY, requires=["broken"])
    shop.usual.publish("torchvision", "0.22.0", DAY, requires=["torch==2.7.0"])
    shop.usual.broken_paths = "/simple/broken"
    locked, latest = shop.plan(torch=["locked,latest"], python=[]).cells
    assert (locked.versions["torch"], type(latest.problem)) == ("2.5.0", HarnessError)


def test_the_locked_gpu_runtime_serves_a_cpu_cell(shop):
    for name in ("onnxruntime", "onnxruntime-gpu", "onnx"):
        shop.usual.publish(name, "1.20.0", DAY)
    shop.lock("onnxruntime-gpu")
    cell = shop.cell(backend=["onnxruntime"])
    assert cell.versions["onnxruntime"] == "1.20.0"
    assert [name for name in shop.install(cell) if "runtime" in name] == ["onnxruntime_gpu"]


def test_a_repro_script_takes_no_namesake(shop):
    shop.lock("kit")
    cell, sources = shop.cell(), Sources({"torchmatrix_model": str(shop.folder / "net.py")})
    script = write_script(
        cell, records.cell("2.5.0", "fail", "No"), sources, Draft(False), located(cell.lock, shop.tools.index)
    )
    header = script[: script.index("# ///\n")] + "# ///\n"
    write_files(shop.folder.parent, {"repro.py": f"{header}import kit; print(open(kit.__file__).read(), end='')"})
    command = [sys.executable, "-m", "uv", "run", "--no-cache", "--python", sys.executable, "../repro.py"]
    assert is_private(subprocess.check_output(command, text=True))


def test_an_earlier_result_is_not_restored_with_a_namesake(shop):
    shop.lock("kit")
    old = shop.cell()
    result = records.cell(
        "2.5.0", packages=old.lock.packages, python_version=old.lock.python, private_files=old.lock.private_files
    )
    assert Variants(shop.tools, "era").as_it_was(old, result).lock.key == old.lock.key
    for needs, words in [(["kit==1.0"], "other versions of kit"), ([], "where kit comes from")]:
        shop.lock(*needs, uv={"sources": {}})
        today = shop.cell()
        with pytest.raises(Unavailable, match=words):
            Variants(shop.tools, "era").as_it_was(today, result)


@pytest.mark.parametrize("merged", [False, True], ids=["uv's settings", "pip's extra indexes"])
def test_a_package_comes_from_the_first_named_index_that_has_it(shop, mirror, monkeypatch, merged):
    if merged:
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", shop.usual.url)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", mirror.url)
        mirror.publish("torch", "2.6.0", DAY)
        mirror.publish("helper", "3.0", DAY)
    shop.usual.publish("wrapper", "1.0", DAY, requires=["kit", "helper"])
    found = shop.install(shop.cell(requirements=["wrapper"], index=[shop.company.url], torch=["2.5"]))
    assert (is_private(found["kit"]), "3.0" in found["helper"]) == (True, merged)
    assert not shop.usual.asked_about("kit")


def test_a_lists_own_indexes_come_first_even_where_it_is_no_lock(shop):
    write_files(shop.folder, {"requirements.txt": f"--extra-index-url {shop.company.url}\nkit"})
    assert is_private(shop.install(shop.cell(requirements=["requirements.txt"], torch=["2.5"]))["kit"])


def test_a_dropped_package_that_every_cell_gets_back_is_a_doubt(shop):
    shop.usual.publish("torchvision", "0.20.1", DAY, requires=["torch==2.5.0", "helper"])
    needs = {"dependencies": ["torch==2.5.0", "helper", "kit"]}
    earlier = shop.lock(more=needs)
    shop.lock(more={"dependencies": ["torch==2.5.0"]})
    (doubt,) = shop.upgrade(earlier).doubts
    assert doubt.startswith("uv.lock no longer installs helper, but every cell of net has that")


def test_a_release_that_is_newer_than_uvs_copy_of_its_page_installs(shop):
    shop.company.cache_headers = {"Cache-Control": "max-age=600"}
    shop.lock("kit")
    shop.install(shop.cell())
    shop.company.publish("kit", "2.0", DAY, padding=PRIVATE)
    shop.lock("kit==2.0")
    assert "2.0" in shop.install(shop.cell())["kit"]


def test_a_pin_in_one_list_and_its_hash_in_another_agree(shop):
    digest = hashlib.sha256(shop.usual.files[WHEEL]).hexdigest()
    write_files(shop.folder, {"a.txt": "torch==2.5.0\nkit==1.0", "b.txt": f"kit==1.0 --hash=sha256:{digest}"})
    assert shop.cell(requirements=["a.txt", "b.txt"], torch=["locked"]).lock.files["kit"] == [digest]


def builds(shop, needs, settings):
    shop.lock("text", *needs, uv=settings)
    cell = shop.cell()
    return "text" in shop.install(cell), unbuilt_in(shop.tools.store.root, cell.lock)


def test_a_build_gets_the_private_package_and_never_its_namesake(shop):
    shop.usual.publish_source(
        "text", "1.0", DAY, check=f"import kit; assert open(kit.__file__).read().endswith('#' * {PRIVATE})"
    )
    settings = {"extra-build-dependencies": {"text": ["kit"]}}
    assert builds(shop, ["kit"], settings) == (True, {})
    is_built, unbuilt = builds(shop, [], settings)
    assert (is_built, unbuilt["text"].startswith("Its build needs kit from a source of its own")) == (False, True)


def test_a_build_gets_the_version_that_it_must_match(shop):
    shop.usual.publish("helper", "3.0", DAY)
    shop.usual.publish_source("text", "1.0", DAY, check="import helper; assert helper.__version__ == '2.0.0'")
    needs = {"text": [{"requirement": "helper", "match-runtime": True}]}
    assert builds(shop, ["helper==2.0.0"], {"extra-build-dependencies": needs}) == (True, {})


def test_other_build_settings_give_another_build(shop):
    shop.usual.publish_source("text", "1.0", DAY, check="import os; assert os.environ['WIDTH'] == '8'")
    results = [builds(shop, [], {"extra-build-variables": {"text": {"WIDTH": width}}})[0] for width in "89"]
    assert results == [True, False]
