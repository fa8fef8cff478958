"""`opvet show`: a finding in full, and its script, regression test and issue text."""

import contextlib
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from probing import run_script

from opvet import OpvetError
from opvet.findings import Finding, Location, Severity
from opvet.probe import CustomOp, probe, show
from opvet.probe.engine.store import Run
from opvet.probe.triage.issue import issue_text

FAULTY = """\
import ctypes
import paddle

def detaches(x):
    return x * x.detach()

def dies(x):
    if 0 in x.shape and x.dtype == paddle.float32:
        ctypes.string_at(0)
    return x * 2

def stops(x):
    if 0 in x.shape and x.dtype == paddle.float32:
        ctypes.CDLL(None).exit(0)
    return x * 2

def unwritten(x):
    return x.sum(0) if x.shape[0] else paddle.empty(x.shape[1:])
"""
MENDED = """\
def detaches(x):
    return x * x

def dies(x):
    return x * 2

def stops(x):
    return x * 2

def unwritten(x):
    return x.sum(0)
"""
DIES_THE_THIRD_TIME = """\
import ctypes

def dies(x):
    with open("tries", "a") as tries:
        tries.write("x")
        if tries.tell() == 3:
            ctypes.string_at(0)
    return x * 2
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("a run")


@pytest.fixture(scope="module")
def report(out):
    apis = ["paddle.square", "paddle.nn.functional.nll_loss", "paddle.view_as"]
    return probe(apis, checks=["strided", "gradient", "composite"], out=out, jobs=1)


def titled(report, words):
    (finding,) = [finding for finding in report.findings if words in finding.message]
    return finding


def export(finding, run, folder):
    path = folder / f"test_{finding.short_id}.py"
    path.write_text(show(finding.short_id, run=run, form="test"))
    return path


def run_tests(paths, python=sys.executable):
    """All in one process, as a test runner has them. Gives the last line of unittest's verdict."""
    command = [python, "-m", "unittest", *(path.stem for path in paths)]
    result = subprocess.run(command, cwd=paths[0].parent, capture_output=True, text=True, timeout=300)
    return re.findall(r"(?m)^(?:OK|FAILED).*", result.stderr)[-1]


def test_exported_tests_fail_until_the_op_is_mended(tmp_path):
    (tmp_path / "mine.py").write_text(FAULTY)
    op = CustomOp(
        tmp_path / "mine.py",
        *(f"{name}(float32[2, 3])" for name in ("detaches", "dies", "stops", "unwritten")),
    )
    found = probe(ops=[op], checks=["empty", "gradient"], out=tmp_path / "out", jobs=1).findings
    assert {finding.impact for finding in found} == {"wrong-result", "crash", "memory"}
    paths = [export(finding, tmp_path / "out", tmp_path) for finding in found]
    assert run_tests(paths) == f"FAILED (failures={len(paths)})"
    (stop,) = [finding.repro for finding in found if "stops exits" in finding.message]
    assert run_script(stop).returncode == 1
    (tmp_path / "mine.py").write_text(MENDED)
    assert run_tests(paths) == "OK"
    assert run_script(stop).returncode == 0


def test_an_exported_test_fails_on_a_crash_that_some_processes_survive(tmp_path):
    (tmp_path / "mine.py").write_text(FAULTY)
    op = CustomOp(tmp_path / "mine.py", "dies(float32[2, 3])")
    (finding,) = probe(ops=[op], checks=["empty"], out=tmp_path / "out", jobs=1).findings
    path = export(finding, tmp_path / "out", tmp_path)
    (tmp_path / "mine.py").write_text(DIES_THE_THIRD_TIME)
    assert run_tests([path]) == "FAILED (failures=1)"
    assert (tmp_path / "tries").read_text() == "xxx"


def test_a_test_from_an_old_wheel_passes_on_the_one_that_fixed_it(paddle_python, tmp_path):
    old = paddle_python("3.0.0")
    found = probe(["paddle.kthvalue"], checks=["empty"], python=old, out=tmp_path / "out", jobs=1).findings
    paths = [export(found[0], tmp_path / "out", tmp_path)]
    assert run_tests(paths, old).startswith("FAILED")
    assert run_tests(paths) == "OK"


def test_exported_tests_leave_no_mode_flag_or_crash_to_the_next_one(report, out, tmp_path):
    paths = [
        export(titled(report, words), out, tmp_path) for words in ("decomposed", "stride kernels", "dies")
    ]
    (tmp_path / "test_after.py").write_text(
        "import unittest, paddle\n"
        "class Test(unittest.TestCase):\n"
        "    def test(self):\n"
        "        assert paddle.in_dynamic_mode() and not paddle.base.core._is_bwd_prim_enabled()\n"
        "        assert all(paddle.get_flags('FLAGS_use_stride_kernel').values())\n"
    )
    assert run_tests([*paths, tmp_path / "test_after.py"]) == "FAILED (failures=3)"
    assert all("opvet" not in path.read_text() for path in paths)


def test_only_a_crash_or_a_doubtful_call_may_be_refused(report, out):
    assert "except Exception" in show(titled(report, "dies").id, run=out, form="test")
    assert "except Exception" not in show(titled(report, "stride kernels").id, run=out, form="test")


def test_the_command_prints_each_form(report, out, opvet):
    finding = titled(report, "decomposed")

    def shown(*options):
        result = opvet("show", finding.id[:6], "--run", out, *options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    assert shown().startswith(f"error[composite] {finding.short_id}: {finding.message}\n")
    assert finding.details["next"] == f"opvet show {finding.short_id} --run '{out}' --as test"
    assert shown("--as", "script") == Path(finding.repro).read_text()
    assert "class TestSquareMissingConjugate(unittest.TestCase):" in shown("--as", "test")
    issue = shown("--as", "issue")
    assert re.findall("(?m)^### .*", issue) == [
        "### bug描述 Describe the Bug",
        "### 其他补充信息 Additional Supplementary Information",
    ]
    assert f"Paddle 3.3.1, commit {report.summary['commit']}" in issue
    assert Path(finding.repro).read_text() in issue


def test_a_finding_is_shown_after_later_runs_that_lack_it(report, out, tmp_path, opvet):
    shutil.copytree(out / "runs", tmp_path / "opvet-out" / "runs")
    probe(["paddle.tanh"], checks=["strided"], out=tmp_path / "opvet-out", jobs=1)
    with Run.create(tmp_path / "opvet-out", {}):  # and one that was interrupted
        pass
    result = opvet("show", report.findings[0].short_id)
    assert report.findings[0].message in result.stdout
    assert "runs/1.sqlite" in result.stdout


def test_an_id_that_fits_no_finding_or_several_is_refused(report, out, tmp_path):
    for wrong, said in [("ffffffffff", "no finding in"), ("square", "not a finding's id"), ("", "not a")]:
        with pytest.raises(OpvetError, match=said):
            show(wrong, run=out)
    with pytest.raises(OpvetError, match="no run at"):
        show("4f", run=tmp_path)
    copy = shutil.copy(report.summary["run"], tmp_path)
    with contextlib.closing(sqlite3.connect(copy)) as run, run:
        run.execute("UPDATE evidence SET cause = 'ab' || cause")
    with pytest.raises(OpvetError, match="give more of one"):
        show("ab", run=copy)


SUMMARY = {"paddle": "3.3.1", "commit": "abc", "device": "cpu", "source": None}


@given(st.text("`\n a", max_size=12))
def test_no_script_ends_its_fence_early(script):
    text = issue_text(Finding("a", "empty", Severity.ERROR, "f dies"), f"x{script}", SUMMARY)
    (fence,) = re.findall(r"(?m)^(`+)python$", text)
    assert fence not in script


def test_an_issue_has_no_folder_of_the_reporter_and_no_stray_markup(tmp_path):
    places = (
        Location(str(tmp_path / "tree/paddle/phi/k.cc"), 3, "K<T>"),
        Location(str(tmp_path / "lib/site-packages/paddle/nn/f.py"), 9),
    )
    finding = Finding("a", "empty", Severity.ERROR, "x.__setitem__ dies", locations=places)
    text = issue_text(finding, "", {**SUMMARY, "source": str(tmp_path / "tree")})
    assert text.startswith("# `x.__setitem__` dies\n")
    assert "- Source: `paddle/phi/k.cc:3` `K<T>`\n- Source: `python/paddle/nn/f.py:9`\n" in text
