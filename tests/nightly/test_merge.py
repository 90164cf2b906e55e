import pytest

from support.records import cell, results
from support.runs import torchmatrix
from torchmatrix.core.errors import UsageError
from torchmatrix.plan.shards import environment_numbers, parse_shard, take_shard
from torchmatrix.records.results import Shard
from torchmatrix.report.writing import write_report


def save(folder, *cells, shard=None, plan="p"):
    run = results(*cells)
    run.shards = [Shard(number=shard[0], count=shard[1], plan=plan)] if shard else []
    write_report(run, folder)


def test_a_change_between_shards_is_found(tmp_path):
    save(tmp_path / "a", cell("1.0"), shard=(1, 2))
    save(tmp_path / "b", cell("2.0", "fail", "no"), shard=(2, 2))
    run = torchmatrix(tmp_path, "report", "a", "b")
    assert (run.exit_code, [change["kind"] for change in run.results["changes"]]) == (1, ["broke"])


@pytest.mark.parametrize("folders", ["a", "a a", "a nowhere", "a other-plan", "whole nowhere"])
def test_a_missing_part_is_never_green_nor_accepted(tmp_path, folders):
    save(tmp_path / "a", cell("1.0"), shard=(1, 2))
    save(tmp_path / "other-plan", cell("2.0"), shard=(2, 2), plan="q")
    save(tmp_path / "whole", cell("1.0"))
    assert torchmatrix(tmp_path, "report", *folders.split()).exit_code == 3
    assert torchmatrix(tmp_path, "accept", "reports").exit_code == 2


def test_one_machines_pass_does_not_hide_anothers_failure(tmp_path):
    save(tmp_path / "a", cell("1.0", "fail", "no"))
    save(tmp_path / "b", cell("1.0"))
    run = torchmatrix(tmp_path, "report", "a", "b")
    assert (run.exit_code, len({cell["id"] for cell in run.results["cells"]}), run.results["changes"]) == (1, 2, [])


@pytest.mark.parametrize("text", ["0/3", "4/3", "1", "a/b", "1/0", "", "1/99999"])
def test_a_shard_that_cannot_be(text):
    with pytest.raises(UsageError, match="Write I/N"):
        parse_shard(text)


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_shards_cover_the_plan_once_and_share_no_environment(plan, count):
    def split(backends):
        whole = plan(torch=["1.11,1.12,2.5"], backend=backends, model=["digits_cnn", "unet_small"])
        numbers = environment_numbers(whole.cells)
        return whole, [take_shard(whole, numbers, number + 1, count).cells for number in range(count)]

    backends = ["eager", "torchscript", "onnxruntime"]
    whole, shards = split(backends)
    ids = [{cell.id for cell in shard} for shard in shards]
    assert sorted(name for shard in ids for name in shard) == sorted(cell.id for cell in whole.cells)
    locks = [key for shard in shards for key in {cell.lock.key for cell in shard if cell.lock}]
    assert len(locks) == len(set(locks))
    assert [{cell.id for cell in shard} for shard in split(backends[::-1])[1]] == ids


@pytest.mark.parametrize("folders", ["a b", "b a"])
def test_one_machines_pass_does_not_hide_anothers_lost_coverage(tmp_path, folders):
    save(tmp_path / "old", cell("1.0"))
    save(tmp_path / "a", cell("1.0"))
    save(tmp_path / "b", cell("1.0", "unverified", "empty"))
    run = torchmatrix(tmp_path, "report", *folders.split(), "--baseline", "old")
    assert (run.exit_code, [change["kind"] for change in run.results["changes"]]) == (1, ["lost"])
