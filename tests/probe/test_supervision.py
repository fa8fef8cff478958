"""Whatever happens to a worker, or to opvet, costs one case at most."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest
from probing import findings, python_op, run_script, status

from opvet import OpvetError
from opvet.probe import probe
from opvet.probe.engine import operators, supervisor
from opvet.probe.engine.catalog import describe_build
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.operator import Operator
from opvet.probe.model.settings import Settings

# None of these damages the heap. What such damage kills later depends on where a process was replaced.
SWEEP = [
    "--api",
    "paddle.concat",
    "--api",
    "paddle.[hu]*stack",
    "--check",
    "empty",
    "--check",
    "unused-output",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    names = ["crashes", "hangs", "exits", "faults", "refuses", "always_crashes", "crashes_when_long"]
    names += ["wears_out", "killed_once", "sound"]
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
        ("faults", "causes a device error on an empty tensor"),
        ("always_crashes", "always_crashes dies (SIGSEGV)"),
        ("crashes_when_long", "dies with one size changed (SIGSEGV)"),
    ],
)
def test_a_death_is_reported_as_what_it_is(report, name, words):
    assert any(words in finding.message for finding in findings(report, "empty", name))


@pytest.mark.parametrize("name", ["crashes", "hangs", "exits", "faults"])
def test_its_script_fails_alone_and_ends(report, name):
    assert run_script(findings(report, "empty", name)[0].repro).returncode != 0


def test_an_ordinary_error_is_still_a_refusal(report):
    assert not findings(report, "empty", "refuses")
    assert report.summary["cases"]["refused"] > 0


def test_a_death_that_needs_earlier_calls_is_a_warning(report):
    (finding,) = findings(report, "empty", "wears_out", "warning")
    assert "after other calls" in finding.message


def test_a_case_that_is_always_killed_costs_only_itself(tmp_path):
    report = probe(
        ops=[python_op("killed_and_crashes(float32[2, 3])")], checks=["empty"], out=tmp_path, jobs=1
    )
    assert [finding.message for finding in report.findings] == [
        "killed_and_crashes dies on an empty tensor (SIGSEGV)"
    ]
    assert any("SIGKILL" in reason for reason in report.summary["reasons"]["not_run"])


def test_a_docstring_example_that_kills_the_process_is_kept_as_fatal(tmp_path):
    (tmp_path / "documented.py").write_text('''
import ctypes

def f(x):
    """
    >>> from documented import f
    >>> f(paddle.to_tensor([1.0, 7.0]))
    """
    if x.numpy().max() == 7:
        ctypes.string_at(0)
    return x
''')
    api = f"{tmp_path}/documented.py:f"
    with Worker(Settings(sys.executable)) as worker:
        search = operators.Search(worker)
        operator = search.discover(Operator(api), search.examples([api], tmp_path), [], vary=False)
    (fatal,) = operator.fatal
    assert (fatal.program.call.tensors[0].values, fatal.ending.detail) == ((1.0, 7.0), "SIGSEGV")


def test_without_a_compiler_it_says_so_and_still_finds_what_it_can(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    apis = ["paddle.argmax", "paddle.nn.functional.nll_loss"]
    report = probe(apis, checks=["empty", "gradient"], out=tmp_path / "a b")
    assert not report.summary["guard_pages"]
    assert any("no guard pages" in line and "compiler" in line for line in report.summary_lines)
    assert "uninitialised" in findings(report, "empty", "argmax")[0].message
    assert any("dies" in finding.message for finding in findings(report, "gradient", "nll_loss"))


def test_a_tight_limit_hides_nothing_from_a_later_run(tmp_path, monkeypatch):
    monkeypatch.setenv("OPVET_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(supervisor, "_POLL_SECONDS", 0.0002)  # so that the limit is seen in time on any machine
        patch.setattr(operators, "_MOST_DEATHS", 3)
        with Worker(Settings(sys.executable)) as worker:
            build = describe_build(worker)
        with Worker(Settings(sys.executable, max_memory=1)) as worker:
            assert not operators.operator_for(worker, build, ["paddle.argmax"]).variants
    assert findings(probe(["paddle.argmax"], checks=["empty"], out=tmp_path), "empty", "argmax")


def test_running_out_of_memory_is_a_finding(tmp_path):
    op = python_op("hoards(int32[2])")
    report = probe(ops=[op], checks=["empty"], out=tmp_path, timeout=60, max_memory=500 << 20)
    assert [finding.message for finding in report.findings] == ["hoards exhausts memory on an empty tensor"]
    assert "MemoryError" in run_script(report.findings[0].repro).stderr


def test_a_worker_killed_from_outside_is_no_finding_and_loses_no_case(report):
    assert status(report, "empty", "killed_once") == status(report, "empty", "sound") == "passed"
    assert not [reason for reason in report.summary["reasons"]["not_run"] if "killed" in reason]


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
    resumed = json.loads(opvet("probe", *SWEEP, "--format", "json").stdout)
    after = stored(tmp_path)
    assert len(after) > len(before)
    assert before.items() <= after.items()  # a case that ran again would have a new row
    unbroken = json.loads(opvet("probe", *SWEEP, "--format", "json").stdout)
    assert "unstack" in resumed["findings"][0]["message"]
    assert [each["id"] for each in resumed["findings"]] == [each["id"] for each in unbroken["findings"]]
    for counts in ("apis", "cases", "reasons"):
        assert resumed["summary"][counts] == unbroken["summary"][counts]
    # Each process logs its first case of a form, so the kernels that only make inputs can differ.
    assert not {"concat", "concat_grad", "unstack"} & set(resumed["summary"]["kernels"]["unreached"])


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
