"""A realistic C++ op for float32 alone, with one defect planted at a time; and ops of other forms."""

from pathlib import Path

import pytest
from probing import FIXTURES, built_ops, run_script, short, status

from opvet.probe import CHECKS, CustomOp, probe

NORM = "(float32[3, 40], float32[40], float32[3, 40], 0.01, 1.0)"
PAIR = "(float32[3, 4], float32[3, 4], 0.5)"
LIST = "([float32[3, 4], float32[3, 4]])"
PLANTED = [
    ("wrong_formula", "reference", "gives a wrong result", "by norm"),
    ("wrong_tail", "gradient", "returns uninitialised memory", "float32[9]"),
    ("wrong_slope", "gradient", "gives a wrong gradient for x", "by finite differences"),
    ("wrong_infer_shape", "static", "declares a wrong shape", "in output 1"),
    ("wrong_infer_dtype", "static", "declares a wrong dtype", "float64 in output 1"),
    ("overrun", "gradient", "dies (SIGSEGV)", "float32[65]"),
]
OTHERS = [
    ("add_square_wrong_slope", "gradient", "gives a wrong gradient for x", "x.grad"),
    ("blend_wrong_slope", "gradient", "gives a wrong gradient for its xs2", "xs2.grad"),
    ("halve_in_secret", "inplace", "changes its input", "in x"),
]


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return built_ops("rms_norm", tmp_path_factory.mktemp("ops"))


def with_reference(module, name, *examples):
    return CustomOp(module, *examples, reference=f"{FIXTURES / 'references.py'}:{name}")


@pytest.fixture(scope="module")
def planted(module, tmp_path_factory):
    others = [f"add_square_wrong_slope{PAIR}", f"blend_wrong_slope{LIST}", "halve_in_secret(float32[3, 4])"]
    ops = [with_reference(module, "norm", *(row[0] + NORM for row in PLANTED)), CustomOp(module, *others)]
    checks = ["gradient", "inplace", "reference", "static"]
    return probe(ops=ops, checks=checks, out=tmp_path_factory.mktemp("out"))


@pytest.fixture(scope="module")
def sound(module, tmp_path_factory):
    ops = [
        with_reference(module, "norm", f"mended{NORM}"),
        with_reference(module, "add_square", f"add_square{PAIR}"),
        CustomOp(module, "halve_(float32[3, 4])", f"blend{LIST}", "eager_only([float32[3]], float32[()])"),
    ]
    checks = [check for check in CHECKS if check != "large-tensor"]
    return probe(ops=ops, checks=checks, out=tmp_path_factory.mktemp("out"))


def finding_of(report, name, check):
    (finding,) = [each for each in report.findings if short(each.apis[0]) == name and each.rule == check]
    return finding


@pytest.mark.parametrize(("name", "check", "title", "detail"), PLANTED + OTHERS)
def test_a_planted_defect_is_found(planted, name, check, title, detail):
    finding = finding_of(planted, name, check)
    assert title in finding.message
    assert detail in " ".join(finding.details.values())


@pytest.mark.parametrize("name", ["wrong_tail", "wrong_slope", "overrun"])
def test_one_defect_is_one_finding_though_several_checks_meet_it(planted, name):
    assert len([finding for finding in planted.findings if short(finding.apis[0]) == name]) == 1


def test_the_reference_judges_backward_too(planted):
    assert finding_of(planted, "wrong_slope", "gradient").checks == ("gradient", "reference")


@pytest.mark.parametrize(
    ("name", "mended"), [("wrong_slope", "mended"), ("add_square_wrong_slope", "add_square")]
)
def test_a_script_fails_and_then_passes_once_the_op_is_mended(planted, tmp_path, name, mended):
    repro = Path(finding_of(planted, name, "gradient").repro)
    assert "AssertionError" in run_script(repro).stderr
    (tmp_path / "fixed.py").write_text(repro.read_text().replace(name, mended))
    assert run_script(tmp_path / "fixed.py").returncode == 0


def test_sound_ops_give_no_finding(sound):
    assert [finding.message for finding in sound.findings] == []
    for name in ("mended", "add_square"):
        assert {status(sound, check, name) for check in ("gradient", "reference", "static")} == {"passed"}
    assert status(sound, "unused-output", "mended") == status(sound, "inplace", "halve_") == "passed"
    assert not [gap for gap in sound.gaps if "the check itself" in gap.reason]


def test_what_could_not_be_checked_is_said(sound):
    assert any(short(gap.api) == "eager_only" and "needs its InferShape" in gap.reason for gap in sound.gaps)
    assert "reference ran 0 of 1 case for blend: it has no reference" in "\n".join(sound.summary_lines)
