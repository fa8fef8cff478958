"""A run stored by an earlier release opens whole."""

import contextlib
import sqlite3
from pathlib import Path

from opvet.probe import compare, merge

FIXTURES = Path(__file__).parent / "fixtures"


def test_format_1(tmp_path):
    stored = tmp_path / "old.sqlite"
    with contextlib.closing(sqlite3.connect(stored)) as run:
        run.executescript((FIXTURES / "run-v1.sql").read_text())
    report = merge([stored], out=tmp_path / "out")
    argmax, unstack = report.findings
    assert argmax.message == "paddle.argmax returns uninitialised memory on an empty tensor"
    assert unstack.details["happened"] == "SIGSEGV in paddle::experimental::unstack_grad"
    assert "paddle.unstack(x)" in Path(unstack.repro).read_text()
    assert report.summary["matrix"]["paddle.unstack"]["empty"]["status"] == "passed"
    assert [finding.id for finding in compare(stored, stored).unchanged] == [argmax.id, unstack.id]
