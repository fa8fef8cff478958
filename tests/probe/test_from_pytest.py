"""An author's own tests, run by pytest as the author would run them."""

import shutil
import subprocess
import sys
from pathlib import Path

from probing import FIXTURES

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op"


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_worked_example_builds_and_passes(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("build"))
    output = run_pytest(tmp_path / "example", "-k", "empty or reference or peer")
    assert output.splitlines()[-1].startswith("2 passed, 1 skipped"), output


def test_a_crash_fails_its_own_test_and_a_check_with_no_case_is_skipped(tmp_path):
    (tmp_path / "test_mine.py").write_text(f"""
import pytest
from opvet.probe import CustomOp, assert_sound

CASES = [("crashes", "empty"), ("sound", "empty"), ("sound", "unused-output")]

@pytest.mark.parametrize("name, check", CASES)
def test_op(name, check, tmp_path):
    assert_sound(CustomOp({str(FIXTURES / "python_ops.py")!r}, name + "(int32[2])"), check, out=tmp_path)
""")
    output = run_pytest(tmp_path)
    assert "1 failed, 1 passed, 1 skipped" in output
    assert "crashes dies on an empty tensor (SIGSEGV)" in output
