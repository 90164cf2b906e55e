import pytest

from support.runs import write_files
from torchmatrix.core import machine
from torchmatrix.core.files import GB


@pytest.fixture
def groups(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "CGROUP_MOUNTS", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "cores", lambda: 64)
    return lambda files: write_files(tmp_path, files)


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({}, 64),
        ({"membership": "0::/\n", "cpu.max": "max 100000\n"}, 64),
        ({"membership": "0::/\n", "cpu.max": "250000 100000\n"}, 2),
        ({"membership": "0::/\n", "cpu.max": "50000 100000\n"}, 1),
        ({"membership": "0::/ci/job\n", "ci/cpu.max": "800000 100000\n", "ci/job/cpu.max": "max 100000\n"}, 8),
        ({"membership": "3:cpu:/\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        (
            {
                "membership": "3:cpu,cpuacct:/docker/unseen\n",
                "cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            3,
        ),
    ],
)
def test_jobs_follow_the_cpu_quota(groups, files, jobs):
    groups(files)
    assert machine.default_jobs(threads=1) == jobs


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/ci/job\n", "ci/memory.max": f"{GB}\n", "ci/job/memory.max": "max\n"},
        {"membership": "4:memory:/ci\n", "memory/ci/memory.limit_in_bytes": f"{GB}\n"},
    ],
)
def test_memory_follows_the_tightest_group(groups, files):
    groups(files)
    assert machine.memory_bytes() == GB


def test_a_core_comes_with_its_sibling_and_no_efficiency_core_is_offered(monkeypatch, tmp_path):
    cpus = {0: ("0,2", 5000), 1: ("1,3", 4800), 2: ("0,2", 5000), 3: ("1,3", 4800), 4: ("4", 3500)}
    for cpu, (siblings, speed) in cpus.items():
        files = {"topology/thread_siblings_list": siblings, "cpufreq/cpuinfo_max_freq": str(speed)}
        write_files(tmp_path / f"cpu{cpu}", files)
    monkeypatch.setattr(machine, "CPUS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(cpus), raising=False)
    assert machine.cores_for_timing() == [{0, 2}, {1, 3}]
