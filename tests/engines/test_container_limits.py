"""The default number of workers, under made-up trees of control groups."""

import operator
import os

import pytest

from packline.engines import cgroups
from packline.engines.local import LocalEngine, default_workers
from packline.engines.process import usable_cores

GIB = 1 << 30
UNLIMITED = 9223372036854771712  # how version 1 writes it


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Puts this process in a group on a host with 64 cores. The mounts show the groups from `root` down."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(cgroups, "PROC", tmp_path)

    def put(files, group="/pod/box", root="/"):
        mounts = {"v2": "cgroup2 cgroup2 rw,nsdelegate", "cpuset": "cgroup cgroup rw,cpuset"}
        mounts |= {"cpu": "cgroup cgroup rw,cpu,cpuacct", "memory": "cgroup none rw,memory"}
        base = f"{tmp_path}/sys\\040fs"
        lines = [f"36 27 0:32 {root} {base}/{name} rw shared:9 - {kind}\n" for name, kind in mounts.items()]
        (tmp_path / "mountinfo").write_text("".join(["1 0 8:1 / / rw - ext4 /dev/sda rw\n", *lines]))
        (tmp_path / "cgroup").write_text(
            f"5:cpuset:/other\n4:memory:{group}\n3:cpu,cpuacct:{group}\n1:name=systemd:/\n0::{group}\n"
        )
        for name, value in files.items():
            (tmp_path / "sys fs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "sys fs" / name).write_text(f"{value}\n")

    return put


def v1_quota(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 50_000}


@pytest.mark.parametrize(
    ("files", "cores", "workers"),
    [
        ({}, 64, 64),
        ({"v2/pod/box/cpu.max": "max 100000", "v2/pod/box/memory.max": "max"}, 64, 64),
        ({"v2/pod/box/cpu.max": "400000 100000"}, 4, 4),
        ({"v2/pod/box/cpu.max": "250000 100000"}, 3, 3),
        ({"v2/pod/box/cpu.max": "10000 100000"}, 1, 1),
        ({"v2/pod/box/cpu.max": "9900000 100000"}, 64, 64),
        ({"v2/pod/box/cpu.max": "800000 100000", "v2/pod/cpu.max": "200000 100000"}, 2, 2),
        ({"v2/pod/neighbour/cpu.max": "100000 100000"}, 64, 64),
        ({"v2/pod/box/memory.max": "max", "v2/pod/memory.max": 8 * GIB}, 64, 8),
        ({"v2/pod/box/memory.max": 8 * GIB, "v2/pod/box/memory.high": 4 * GIB}, 64, 3),
        ({"v2/pod/box/memory.max": GIB // 4}, 64, 1),
        ({"v2/pod/box/memory.max": 8 * GIB, "v2/pod/box/cpu.max": "200000 100000"}, 2, 2),
        ({"v2/pod/box/memory.max": "", "v2/pod/box/cpu.max": "100000 0"}, 64, 64),
        (v1_quota("pod/box", -1) | {"memory/pod/box/memory.limit_in_bytes": UNLIMITED}, 64, 64),
        (v1_quota("pod/box", -1) | v1_quota("pod", 75_000), 2, 2),
        ({"memory/pod/memory.limit_in_bytes": 4 * GIB}, 64, 3),
    ],
)
def test_the_tightest_limit_of_the_group_and_its_parents_decides(host, files, cores, workers):
    host(files)

    assert (usable_cores(), default_workers()) == (cores, workers)


@pytest.mark.parametrize(
    ("group", "root", "cores"),
    [("/", "/", 3), ("/docker/1f", "/docker/1f", 3), ("/mine", "/docker/1f", 64), ("/../mine", "/", 64)],
)
@pytest.mark.parametrize("files", [{"v2/cpu.max": "300000 100000"}, v1_quota(".", 150_000)])
def test_the_top_of_a_containers_mount_counts_if_the_process_is_inside_it(host, files, group, root, cores):
    host(files, group, root)

    assert usable_cores() == cores


def test_a_system_without_control_groups_uses_every_core(host):
    assert default_workers() == 64


def test_a_number_of_workers_that_is_given_wins_over_the_limits(host, tmp_path):
    host({"v2/pod/box/memory.max": GIB})

    def processes(workers):
        engine = LocalEngine(workers, tmp_path / "scratch")
        try:
            return set(engine.map("ids", operator.call, [os.getpid] * 2))
        finally:
            engine.close()

    assert processes(None) == {os.getpid()}
    assert len(processes(2)) == 2
