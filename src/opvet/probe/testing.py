"""Check an op from a pytest test."""

import shutil
import tempfile
import warnings

from opvet.findings import Severity, render
from opvet.findings.formats import Format
from opvet.probe.custom import CustomOp
from opvet.probe.run import NothingRan, StrPath, probe
from opvet.probe.triage.summary import mostly_not_run


def assert_sound(
    op: CustomOp,
    *checks: str,
    python: StrPath | None = None,
    device: str = "cpu",
    out: StrPath | None = None,
    tolerance: float = 0,
) -> None:
    """Fail the test on an error or a warning from `checks` (default: all), and skip it if no case could run.

    It warns of each check that left out most of its cases. An example that does not run is an error.

    The op runs in other processes, so a crash fails this test alone. Repro scripts go under `out`;
    by default, in a temporary folder that is kept when the test fails.
    """
    import pytest

    __tracebackhide__ = True
    folder = out or tempfile.mkdtemp(prefix="opvet-")
    failed = False
    try:
        report = probe(
            ops=[op], checks=checks, python=python, device=device, out=folder, jobs=1, tolerance=tolerance
        )
        failed = any(finding.severity is not Severity.NOTE for finding in report.findings)
    except NothingRan as reason:
        if reason.uncovered:
            raise  # a broken example is the test's fault, and must not hide as a skip
        pytest.skip(str(reason))
    finally:
        if out is None and not failed:
            shutil.rmtree(folder, ignore_errors=True)
    if failed:
        pytest.fail(render(report, Format.TEXT), pytrace=False)
    if lines := mostly_not_run(report.summary):
        warnings.warn(
            "\n  ".join(["opvet passed the op, but some checks were mostly not run:", *lines]), stacklevel=2
        )
