"""A run stored by an earlier release opens whole."""

import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest

from opvet.probe import CHECKS, compare, merge, probe
from opvet.probe.engine.migration import failure_of_format_1
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.settings import Settings

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def stored(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.sqlite")) as run:
        run.executescript((FIXTURES / "run-v1.sql").read_text())
    return tmp_path / "old.sqlite"


def test_format_1(stored, tmp_path):
    report = merge([stored], out=tmp_path / "out")
    unstack, argmax = report.findings
    assert argmax.message == "paddle.argmax returns uninitialised memory on an empty tensor"
    assert unstack.details["happened"] == "SIGSEGV in paddle::experimental::unstack_grad"
    assert "paddle.unstack(x)" in Path(unstack.repro).read_text()
    assert report.summary["matrix"]["paddle.unstack"]["empty"]["status"] == "passed"
    assert [finding.id for finding in compare(stored, stored).unchanged] == [unstack.id, argmax.id]


def test_format_1_compares_with_a_run_of_today(stored, tmp_path):
    probe(
        ["paddle.unstack", "paddle.argmax"], checks=["empty", "unused-output"], out=tmp_path / "new", jobs=1
    )
    comparison = compare(stored, tmp_path / "new")
    assert [finding.apis[0] for finding in comparison.unchanged] == ["paddle.unstack", "paddle.argmax"]
    assert not (comparison.fixed or comparison.regressed or comparison.undecided)


def test_a_format_1_case_of_each_check_can_be_asked_again():
    failures = list(map(failure_of_format_1, (FIXTURES / "failures-v1.jsonl").read_text().splitlines()))
    assert {failure.case.check.rule for failure in failures} == set(CHECKS[:11])
    with Worker(Settings(sys.executable)) as worker:
        for old in failures:
            assert run_case(worker, old.case).status == "failed", old.fault
