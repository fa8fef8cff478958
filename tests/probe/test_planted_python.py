"""The checks of what users report, against planted defects and the mended ops."""

from pathlib import Path

import pytest
from probing import FIXTURES, findings, run_script, status

from opvet.probe import CustomOp, probe

FILE = FIXTURES / "planted_python.py"
PLANTED = [
    ("invalid", "take", "(float32[2, 3], axis=1)", "dies when its axis is out of range"),
    ("special", "rescale", "(float32[2, 3])", "when another entry of the batch has a NaN"),
    ("special", "carry", "(float32[3])", "gives a wrong result past 2^53"),
    ("special", "total", "(float32[4])", "gives a wrong result for a long sum"),
    ("special", "shift", "(float32[3], float32[3])", "gives a wrong result for mixed dtypes"),
    ("static", "average", "(float32[4, 3])", "gives a wrong result with a dynamic batch"),
    ("inference", "standardise", "(float32[4, 3])", "gives a wrong result in the predictor"),
    ("second-gradient", "square", "(float32[3])", "gives a wrong second gradient"),
]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    def of(check):
        rows = [row for row in PLANTED if row[0] == check]
        examples = [f"{row[1]}_{state}{row[2]}" for row in rows for state in ("planted", "mended")]
        return probe(
            ops=[CustomOp(FILE, *examples)], checks=[check], out=tmp_path_factory.mktemp("out"), jobs=1
        )

    return {check: of(check) for check in dict.fromkeys(row[0] for row in PLANTED)}


@pytest.mark.parametrize(("check", "name", "arguments", "words"), PLANTED)
def test_a_check_fires_on_the_planted_op_alone(reports, check, name, arguments, words):
    report = reports[check]
    messages = [finding.message for finding in findings(report, check, f"{name}_planted")]
    assert any(words in message for message in messages), messages
    assert status(report, check, f"{name}_mended") == "passed"


@pytest.mark.parametrize(("check", "name"), [("invalid", "take"), ("inference", "standardise")])
def test_a_script_fails_and_then_passes_once_the_op_is_mended(reports, tmp_path, check, name):
    script = Path(findings(reports[check], check, f"{name}_planted")[0].repro)
    assert run_script(script).returncode != 0
    (tmp_path / "mended.py").write_text(script.read_text().replace(f"{name}_planted", f"{name}_mended"))
    result = run_script(tmp_path / "mended.py")
    assert result.returncode == 0, result.stderr


def test_the_peer_finds_a_planted_defect_and_trusts_no_mapping_that_differs_on_ordinary_values(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("OPVET_CACHE_DIR", str(tmp_path / "cache"))  # these are not the wheel's calls
    apis = [f"paddle.nn.functional.{name}" for name in ("selu", "softsign")]
    op = CustomOp(FILE, "square_mended(float32[3])")
    report = probe(apis, ops=[op], checks=["peer"], out=tmp_path, jobs=1)
    messages = [finding.message for finding in findings(report, "peer", "selu", "warning")]
    assert any("gives another result than PyTorch on large values" in message for message in messages), (
        messages
    )
    assert status(report, "peer", "softsign") == "not_run"
    assert "PyTorch's function of that name means something else" in report.summary["reasons"]["not_run"]
