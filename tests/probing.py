"""Helpers that the probe's tests share."""

import os
import subprocess
import sys
from pathlib import Path

from opvet.probe import CustomOp

FIXTURES = Path(__file__).parent / "probe" / "fixtures"
BUILD = """
import sys
from paddle.utils.cpp_extension import load
load(sys.argv[1], [sys.argv[2]], build_directory=sys.argv[3], extra_cxx_cflags=["-O0", "-g0"])
"""
# What `load` does once the library is built, which spares each process seconds.
LOAD = """
from paddle.utils.cpp_extension.extension_utils import _import_module_from_library
ops = vars(_import_module_from_library({!r}, {!r}))
globals().update((name, op) for name, op in ops.items() if not name.startswith("_"))
"""


def built_ops(name, folder):
    """Compiles a C++ fixture, and gives the Python file that loads its ops."""
    command = [sys.executable, "-c", BUILD, name, FIXTURES / f"{name}.cc", folder]
    subprocess.run(command, check=True, capture_output=True)
    (folder / "loader.py").write_text(LOAD.format(name, str(next(folder.rglob(f"{name}.so")).parent)))
    return folder / "loader.py"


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
