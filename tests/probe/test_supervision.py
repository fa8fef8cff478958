"""Whatever happens to a worker, or to opvet, costs one case at most."""

import os
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest
from probing import findings, python_op, status

from opvet import OpvetError
from opvet.probe import probe

SWEEP = ["--api", "paddle.*cat*", "--api", "paddle.unstack", "--check", "empty", "--check", "unused-output"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    names = ["crashes", "hangs", "exits", "killed_once", "sound"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILLED_MARK", str(out / "killed"))
        op = python_op(*(f"{name}(int32[2])" for name in names))
        found = probe(ops=[op], checks=["empty"], out=out, timeout=0.4)
    assert (out / "killed").exists()
    return found


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("crashes", "dies on an empty tensor (SIGSEGV)"),
        ("hangs", "hangs"),
        ("exits", "exits"),
    ],
)
def test_a_death_is_reported_as_what_it_is(report, name, words):
    assert any(words in finding.message for finding in findings(report, "empty", name))


def test_so_is_running_out_of_memory(tmp_path):
    op = python_op("hoards(int32[2])")
    report = probe(ops=[op], checks=["empty"], out=tmp_path, timeout=60, max_memory=500 << 20)
    assert [finding.message for finding in report.findings] == ["hoards exhausts memory on an empty tensor"]


def test_a_worker_killed_from_outside_is_no_finding_and_loses_no_case(report):
    assert status(report, "empty", "killed_once") == status(report, "empty", "sound") == "passed"
    assert report.summary["cases"]["not_run"] == 0


def start_and_wait_for_results(folder):
    process = subprocess.Popen(
        [sys.executable, "-m", "opvet", "probe", *SWEEP],
        cwd=folder,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    for _ in range(6000):
        if len(stored(folder)) >= 20:
            return process, psutil.Process(process.pid).children(recursive=True)
        time.sleep(0.02)
    process.kill()
    raise AssertionError("no results were stored")


def stored(folder):
    path = folder / "opvet-out" / "runs" / "1.sqlite"
    if not path.with_name("1.sqlite-wal").exists() and not (folder / "opvet-out" / "report.html").exists():
        return {}
    with sqlite3.connect(path) as run:
        return dict(run.execute("SELECT key, rowid FROM cases"))


def assert_gone(workers):
    assert workers
    for _ in range(300):
        alive = [w for w in workers if w.is_running() and w.status() != psutil.STATUS_ZOMBIE]
        if not alive:
            return
        time.sleep(0.1)
    raise AssertionError(f"still running: {alive}")


def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(opvet, tmp_path):
    process, workers = start_and_wait_for_results(tmp_path)
    process.kill()
    process.communicate()
    assert_gone(workers)
    before = stored(tmp_path)
    resumed = opvet("probe", *SWEEP, "--format", "concise")
    after = stored(tmp_path)
    assert len(after) > len(before)
    assert before.items() <= after.items()  # a case that ran again would have a new row
    unbroken = opvet("probe", *SWEEP, "--format", "concise")
    assert "unstack" in resumed.stdout
    assert resumed.stdout.replace("1.sqlite", "2.sqlite") == unbroken.stdout


def test_ctrl_c_leaves_no_worker_and_a_second_probe_cannot_share_the_folder(tmp_path):
    process, workers = start_and_wait_for_results(tmp_path)
    os.kill(process.pid, signal.SIGSTOP)
    with pytest.raises(OpvetError, match="another probe"):
        probe(["paddle.abs"], checks=["empty"], out=tmp_path / "opvet-out")
    os.kill(process.pid, signal.SIGINT)
    os.kill(process.pid, signal.SIGCONT)
    _, message = process.communicate()
    assert process.returncode == 130
    assert b"resumes" in message
    assert b"Traceback" not in message
    assert_gone(workers)
