import os

import pytest

from canter.system import machine

V1 = "3:memory:/job\n2:cpu,cpuacct:/job\n0::/"


@pytest.fixture
def in_groups(tmp_path, monkeypatch):
    def enter(own, files):
        for name, text in ({"own": own} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n", errors="surrogateescape")

    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    return enter


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("", {"cpu.max": "200000 100000"}, 2),
        ("0::/caf\udce9", {"cpu.max": "200000 100000"}, 2),  # A name in Latin-1.
        ("0::/a", {"other/cpu.max": "100000 100000"}, 16),
        # Docker names the host's group, and mounts only that one.
        (V1, {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_quota_of_cpu_time_limits_the_cores(own, files, cores, in_groups):
    in_groups(own, files)
    assert machine.available_cores() == cores


@pytest.mark.parametrize(
    ("own", "file"), [("0::/a/b", "a/memory.max"), (V1, "memory/job/memory.limit_in_bytes")]
)
def test_a_group_limits_the_memory(own, file, in_groups):
    in_groups(own, {file: "5000", "memory.max": "max"})
    assert machine.installed_bytes() == 5000
