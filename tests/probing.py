"""Helpers that the probe's tests share."""

import os
import subprocess
import sys
from pathlib import Path

from opvet.probe import CustomOp

FIXTURES = Path(__file__).parent / "probe" / "fixtures"


def python_op(*examples):
    return CustomOp(FIXTURES / "python_ops.py", *examples)


def commit_all(tree):
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "a"],
    ):
        subprocess.run(["git", *command], cwd=tree, check=True, capture_output=True)


def short(api):
    return api.rpartition(":")[2].rpartition(".")[2]


def findings(report, check, name, severity="error"):
    return [
        finding
        for finding in report.findings
        if check in finding.checks and finding.severity == severity and name in map(short, finding.apis)
    ]


def status(report, check, name):
    (row,) = [row for api, row in report.summary["matrix"].items() if short(api) == name]
    return row[check]["status"]


def run_script(path, python=sys.executable):
    """As a maintainer would: alone, and with no opvet to import."""
    blocked = (
        "import runpy, sys; sys.modules['opvet'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
    )
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [python, "-c", blocked, path], capture_output=True, text=True, env=environment, timeout=120
    )
