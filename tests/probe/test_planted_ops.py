"""Each check against a defect planted in a real C++ custom op, and against the mended op."""

import signal
from pathlib import Path

import pytest
from probing import built_ops, findings, run_script, status

from opvet.probe import CustomOp, probe

PLANTED = [
    ("empty", "tail_planted", "tail_mended", "dies in backward when its result is empty (SIGFPE)"),
    ("strided", "copy_planted", "copy_mended", "gives a wrong result on a view"),
    ("unused-output", "fork_planted", "fork_mended", "when an output is unused"),
    ("grad-dtype", "twice_float_only", "twice_mended", "raises an error in backward for float64"),
    ("gradient", "twice_wrong_slope", "twice_mended", "gives a wrong gradient"),
]


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return built_ops("planted_ops", tmp_path_factory.mktemp("ops"))


@pytest.fixture(scope="module")
def report(module, tmp_path_factory):
    names = dict.fromkeys(name for row in PLANTED for name in row[1:3])
    examples = [f"{name}(float32[3, 4])" for name in names]
    checks = [row[0] for row in PLANTED]
    return probe(ops=[CustomOp(module, *examples)], checks=checks, out=tmp_path_factory.mktemp("out"))


@pytest.mark.parametrize(("check", "planted", "mended", "words"), PLANTED)
def test_a_check_fires_on_the_planted_op_alone(report, check, planted, mended, words):
    messages = [finding.message for finding in findings(report, check, planted)]
    assert any(words in message for message in messages), messages
    assert status(report, check, mended) == "passed"
    assert not [finding for finding in report.findings if any(api.endswith(mended) for api in finding.apis)]


@pytest.mark.parametrize(("check", "planted", "mended", "words"), PLANTED)
def test_a_repro_fails_and_then_passes_once_the_op_is_mended(report, tmp_path, check, planted, mended, words):
    repro = Path(findings(report, check, planted)[0].repro)
    assert run_script(repro).returncode != 0
    fixed = tmp_path / "fixed.py"
    fixed.write_text(repro.read_text().replace(planted, mended))
    result = run_script(fixed)
    assert result.returncode == 0, result.stderr


def test_large_tensor_finds_a_32_bit_count(module, tmp_path):
    op = CustomOp(module, "last_planted(float32[3, 4])", "last_mended(float32[3, 4])")
    report = probe(ops=[op], checks=["large-tensor"], out=tmp_path, max_memory=1 << 30)
    (finding,) = report.findings
    assert finding.message == "last_planted gives a wrong result past 2^31 elements"
    assert status(report, "large-tensor", "last_mended") == "passed"


def test_a_read_of_one_element_too_far_is_caught_and_shown_alone(module, tmp_path):
    op = CustomOp(module, "pairs_planted(float32[3, 4])", "pairs_mended(float32[3, 4])")
    report = probe(ops=[op], checks=["empty"], out=tmp_path, jobs=1)
    (finding,) = report.findings
    assert finding.message == "pairs_planted dies (SIGSEGV)"
    assert "out of a tensor's bounds" in finding.details["happened"]
    assert report.summary["guard_pages"]
    assert status(report, "empty", "pairs_mended") == "passed"
    assert run_script(finding.repro).returncode == -signal.SIGSEGV
    fixed = tmp_path / "fixed.py"
    fixed.write_text(Path(finding.repro).read_text().replace("pairs_planted", "pairs_mended"))
    assert run_script(fixed).returncode == 0
