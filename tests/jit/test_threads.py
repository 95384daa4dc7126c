"""The CPU count, the workspace pool and the threaded map."""

import builtins
import os
import threading

import pytest

from facedetect.jit.threads import WorkspacePool, get_cpu_count, map_on_threads


def make_cgroup_v1_files(quota):
    return {"cpu/cpu.cfs_quota_us": f"{quota}\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    "cgroup_files, affinity_count, expected",
    [
        ({"cpu.max": "250000 100000\n"}, 8, 3),
        ({"cpu.max": "10000 100000\n"}, 8, 1),
        ({"cpu.max": "max 100000\n"}, 8, 8),
        ({"cpu.max": "1600000 100000\n"}, 8, 8),
        ({"cpu.max": "400000 100000\n"}, 2, 2),
        (make_cgroup_v1_files(400000), 8, 4),
        (make_cgroup_v1_files(-1), 8, 8),
        ({}, 8, 8),
    ],
)
def test_cpu_count_respects_quota_and_affinity(
    tmp_path, monkeypatch, cgroup_files, affinity_count, expected
):
    (tmp_path / "cpu").mkdir()
    for name, text in cgroup_files.items():
        (tmp_path / name).write_text(text)

    def redirect_cgroup_paths(function):
        def call_redirected(path, *arguments, **options):
            if isinstance(path, str):
                path = path.replace("/sys/fs/cgroup", str(tmp_path))
            return function(path, *arguments, **options)

        return call_redirected

    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    monkeypatch.setattr(builtins, "open", redirect_cgroup_paths(open))
    monkeypatch.setattr(os.path, "exists", redirect_cgroup_paths(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(affinity_count), raising=False)
    assert get_cpu_count.__wrapped__() == expected


def test_workspace_is_reused_only_while_idle():
    pool = WorkspacePool(object)
    outer, inner = pool.call(lambda outer: (outer, pool.call(lambda inner: inner)))
    assert outer is not inner
    assert pool.call(lambda workspace: workspace) in (outer, inner)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_map_keeps_order_and_leaves_no_threads(thread_count):
    threads_before = set(threading.enumerate())
    assert list(map_on_threads(str, range(50), thread_count)) == list(map(str, range(50)))
    assert set(threading.enumerate()) <= threads_before
