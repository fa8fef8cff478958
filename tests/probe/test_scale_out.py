"""Shards and a Dask cluster give what one machine gives."""

import os
import socket
import sqlite3
import subprocess
import sys

import distributed
import pytest

from opvet import OpvetError
from opvet.probe import merge, probe

APIS = ["paddle.unstack", "paddle.argm??", "paddle.full", "paddle.?stack", "paddle.tan*", "paddle.cos*"]
CHECKS = ["empty", "unused-output"]


def essence(report):
    findings = [(finding.id, finding.message, finding.apis) for finding in report.findings]
    with sqlite3.connect(report.summary["run"]) as run:
        return findings, report.summary["cases"], sorted(run.execute("SELECT key, status FROM cases"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    report = probe(APIS, checks=CHECKS, out=tmp_path_factory.mktemp("whole"))
    assert report.findings
    return report


def test_shards_merge_into_the_whole_run(whole, tmp_path):
    shards = [tmp_path / "one", tmp_path / "two"]
    for index, out in enumerate(shards, 1):
        part = probe(APIS, checks=CHECKS, shard=(index, 2), out=out, jobs=1)
        assert 0 < len(part.summary["matrix"]) < len(whole.summary["matrix"])
    assert essence(merge([*shards, shards[0]], out=tmp_path / "merged")) == essence(whole)
    with pytest.raises(OpvetError, match="shard 2/2 is missing"):
        merge(shards[:1], out=tmp_path / "merged")
    with pytest.raises(OpvetError, match="not shards of one probe"):
        merge([shards[0], whole.summary["run"]], out=tmp_path / "merged")


@pytest.fixture
def cluster(tmp_path):
    """Starts a scheduler, and a worker for each Python given, which `--python python` then finds there."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = []

    def dask(*command, **options):
        command = [sys.executable, "-m", "dask", *command, *local]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL, **options))

    def start(*pythons):
        dask("scheduler", "--port", str(port))
        for python in pythons:
            environment = {**os.environ, "PATH": f"{python.parent}:{os.environ['PATH']}"}
            dask("worker", address, "--nthreads", "1", "--no-nanny", env=environment)
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(len(pythons), timeout=60)
        return address, processes[1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_dask_workers_with_different_builds_are_refused(cluster, paddle_python, tmp_path):
    address, _ = cluster(paddle_python("3.3.1"), paddle_python("3.0.0"))
    with pytest.raises(OpvetError, match="the Dask workers have different builds"):
        probe(APIS, checks=CHECKS, python="python", scheduler=address, out=tmp_path / "out")


def test_killing_a_dask_worker_loses_no_case_and_counts_none_twice(whole, cluster, paddle_python, tmp_path):
    address, victim = cluster(paddle_python("3.3.1"), paddle_python("3.3.1"))
    seen = []

    def kill_midway(progress):
        seen.append(progress)
        if progress.stage == "probing" and progress.done == 3:
            victim.kill()

    report = probe(APIS, checks=CHECKS, scheduler=address, out=tmp_path / "out", progress=kill_midway)
    assert victim.poll() is not None
    assert essence(report) == essence(whole)
    assert seen[-1].cases == sum(whole.summary["cases"].values())
