"""Each check on real wheels: where it must fire, and where it must stay silent."""

import inspect
import re
import statistics
import sys
from pathlib import Path

import pytest
import yaml
from probing import findings, python_op, run_script, status

from opvet.probe import probe
from opvet.probe.apis import table
from opvet.probe.worker import differences
from opvet.probe.worker.checks import checks_by_name
from opvet.probe.worker.peer import arbiter
from opvet.registry import kernels

F = "paddle.nn.functional."
FIRES = [
    ("empty", "argmax", "uninitialised memory"),
    ("empty", "__setitem__", "uninitialised"),
    ("strided", "full", "a view"),
    ("strided", "view", "with stride kernels off"),
    ("unused-output", "unstack", "dies in backward when an output is unused (SIGSEGV)"),
    ("grad-dtype", "exp", "for float16"),
    ("gradient", "prod", "wrong gradient at zero"),
    ("gradient", "as_strided", "wrong gradient"),
    ("gradient", "nll_loss", "dies"),  # ignore_index writes past the end of the result
    ("gradient", "masked_fill", "wrong gradient"),  # for a scalar passed as a tensor
    ("gradient", "batch_norm", "gives no gradient when its bias is frozen"),
    ("gradient", "eigh", "wrong gradient for a batch"),  # whatever the eigenvectors' phase
    ("gradient", "fill_diagonal_", "dies"),  # on a 0-D tensor, while its calls are being found
    ("empty", "layer_norm", "raises an error in backward on an empty tensor"),  # with an input frozen
    ("strided", "resize_", "wrong result on a view"),  # its waiver is only for new elements
    ("composite", "unstack", "dies with dynamic shapes"),  # before any decomposition
    ("composite", "square", "wrong gradient when decomposed for complex input"),
    ("inplace", "add_", "under to_static"),
    ("inplace", "equal_", "on a view"),
    ("inplace", "cast_", "leaves wrong values in the viewed tensor"),  # a new dtype of the same width
    ("large-shape", "unbind", "infers a wrong shape"),
    ("reference", "avg_pool2d", "wrong result"),
]
SILENT = [
    ("empty", "relu"),
    ("empty", "dropout"),  # random
    ("strided", "relu"),
    ("unused-output", "unbind"),
    ("grad-dtype", "relu"),
    ("gradient", "relu"),  # a kink at zero
    ("gradient", "maximum"),  # ties at zero
    ("gradient", "cholesky"),  # a precondition
    ("gradient", "dropout"),
    ("gradient", "lerp"),  # a scalar passed as a tensor, and frozen inputs
    ("composite", "gelu"),
    ("inplace", "relu"),
    ("amp", "__setitem__"),
    ("large-shape", "relu"),
    ("reference", "square"),
    ("reference", "strided_slice"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    top = "argmax full view unstack exp prod as_strided square equal_ unbind maximum strided_slice"
    top += " masked_fill lerp cast_ Tensor.fill_diagonal_ Tensor.resize_ linalg.eigh"
    apis = [f"paddle.{name}" for name in top.split()]
    apis += [
        F + name
        for name in (
            "avg_pool2d",
            "nll_loss",
            "gelu",
            "relu",
            "dropout",
            "batch_norm",
            "layer_norm",
            "normalize",
        )
    ]
    apis += ["paddle.Tensor.__setitem__", "paddle.Tensor.add_", "paddle.linalg.cholesky"]
    checks = sorted({row[0] for row in FIRES + SILENT})  # test_reach.py has the later ones
    return probe(apis, checks=checks, out=tmp_path_factory.mktemp("out"))


@pytest.mark.parametrize(("check", "name", "words"), FIRES)
def test_a_known_defect_of_3_3_1_is_found(report, check, name, words):
    messages = [finding.message for finding in findings(report, check, name)]
    assert any(words in message for message in messages), messages


@pytest.mark.parametrize(("check", "name"), SILENT)
def test_a_sound_operator_passes(report, check, name):
    assert status(report, check, name) == "passed"


@pytest.mark.parametrize(
    ("check", "name"),
    [
        ("composite", "square"),
        ("reference", "avg_pool2d"),
        ("empty", "argmax"),
        ("large-shape", "unbind"),
        ("gradient", "normalize"),
    ],
)
def test_a_repro_fails_alone_on_its_assertion(report, check, name):
    assert "AssertionError" in run_script(findings(report, check, name)[0].repro).stderr


def test_a_write_out_of_bounds_has_its_frame_and_a_script_that_dies_alone(report):
    (finding,) = [f for f in findings(report, "gradient", "nll_loss") if "ignore_index" in f.details["call"]]
    assert finding.details["happened"] == "SIGSEGV in phi::NllLossRawKernel (out of a tensor's bounds)"
    assert run_script(finding.repro).returncode < 0


def test_scripts_are_short_and_set_their_device(report):
    scripts = [Path(finding.repro).read_text() for finding in report.findings]
    lengths = [len(re.findall(r"^ *[^#\s]", script, re.MULTILINE)) for script in scripts]
    assert statistics.median(lengths) <= 15
    assert max(lengths) <= 40
    assert all('paddle.set_device("cpu")' in script for script in scripts)


@pytest.mark.parametrize(
    ("check", "name", "kernel"),
    [
        ("gradient", "prod", "prod_grad"),
        ("gradient", "masked_fill", "masked_fill_grad"),
        ("grad-dtype", "exp", "exp_grad"),
        ("composite", "square", "square_grad"),
        ("empty", "argmax", "argmax"),
        ("reference", "avg_pool2d", "pool2d"),
    ],
)
def test_a_finding_names_the_kernel_at_fault(report, check, name, kernel):
    assert [ref.name for ref in findings(report, check, name)[0].kernels] == [kernel]


def test_every_error_names_kernels_of_the_live_registry(report):
    live = {kernel.name for kernel in kernels(python=sys.executable).kernels}
    for finding in report.findings:
        assert finding.kernels, finding.message
        assert {ref.name for ref in finding.kernels} <= live


def test_a_waiver_spares_one_fault_and_says_so(report):
    assert not findings(report, "inplace", "batch_norm")
    assert report.summary["reasons"]["not_run"]["it updates its running statistics by design"] > 0
    assert not [f for f in findings(report, "empty", "resize_") if "uninitialised" in f.message]


def test_each_waiver_names_a_fault_that_its_checks_report():
    for waiver in yaml.safe_load(table.DATA_FILE.read_text())["waivers"]:
        sources = "".join(
            inspect.getsource(inspect.getmodule(checks_by_name()[c])) for c in waiver["checks"].split()
        )
        if {"special", "peer"} & set(waiver["checks"].split()):
            sources += inspect.getsource(differences) + inspect.getsource(arbiter)
        sources = sources.replace("{subject.kind}", "result") + sources.replace("{subject.kind}", "gradient")
        assert all(f'"{fault}' in sources for fault in waiver["faults"]), waiver


def test_aliases_share_one_finding_that_names_the_kernel(report):
    (finding,) = findings(report, "unused-output", "unstack")
    assert finding.apis == ("paddle.unstack", "paddle.Tensor.unstack")
    assert [(kernel.name, kernel.backend) for kernel in finding.kernels] == [("unstack_grad", "CPU")]
    assert finding.details["call"] == "paddle.unstack(float32[2, 2, 2]), backward through output 0 only"


def test_a_check_that_cannot_run_says_why(report):
    assert report.summary["reasons"]["not_run"]["its result is random"] > 0
    assert report.summary["matrix"]["paddle.Tensor.add_"]["amp"]["status"] == "not_run"
    assert not [reason for reason in report.summary["reasons"]["not_run"] if "the check itself" in reason]


def test_planted_in_place_defects(tmp_path):
    names = ("scribbles", "double_", "third_", "sound", "far_from_zero")
    op = python_op(*(f"{name}(float32[2, 3])" for name in names))
    report = probe(ops=[op], checks=["inplace", "gradient"], out=tmp_path)
    assert status(report, "gradient", "far_from_zero") == "passed"  # float64 resolves what float32 cannot
    assert findings(report, "inplace", "scribbles")[0].message == "scribbles changes its input"
    assert "third_ differs from its twin" in [f.message for f in findings(report, "inplace", "third_")]
    assert not [f for f in findings(report, "inplace", "double_") if "to_static" not in f.message]
    assert status(report, "inplace", "sound") == "passed"


def test_amp_judges_bfloat16_only_on_a_cpu_that_has_it(tmp_path):
    op = python_op("cancels(float32[2, 3])", "sound(float32[2, 3])")
    report = probe(["paddle.exp"], ops=[op], checks=["amp"], out=tmp_path)
    if "avx512bw" in Path("/proc/cpuinfo").read_text().split():
        assert "far from float32" in findings(report, "amp", "cancels")[0].message
        assert status(report, "amp", "sound") == status(report, "amp", "exp") == "passed"
    else:
        assert not report.findings
        assert status(report, "amp", "cancels") == status(report, "amp", "exp") == "not_run"
        assert "this CPU cannot run oneDNN's bfloat16 kernels" in report.summary["reasons"]["not_run"]


def test_square_has_no_rule_on_2_6_2_and_one_on_3_3_1(report, paddle_python, tmp_path):
    old = probe(["paddle.square"], checks=["composite"], python=paddle_python("2.6.2"), out=tmp_path)
    (note,) = findings(old, "composite", "square", "note")
    assert note.message == "paddle.square has no composite rule for square_grad"
    assert not findings(report, "composite", "square", "note")


def test_2_6_2_gives_no_empty_tensor_a_gradient_which_is_one_finding(paddle_python, tmp_path):
    old = probe(["paddle.sin", "paddle.cos"], checks=["empty"], python=paddle_python("2.6.2"), out=tmp_path)
    (finding,) = old.findings
    assert "gives no gradient" in finding.message
    assert {"paddle.sin", "paddle.cos"} <= set(finding.apis)


def test_broadcasting_overflows_on_3_0_0_and_ops_that_share_the_cause_share_a_finding(
    paddle_python, tmp_path
):
    apis, checks = ["paddle.bitwise_and", "paddle.bitwise_or"], ["large-shape", "large-tensor"]
    old = probe(apis, checks=checks[:1], python=paddle_python("3.0.0"), out=tmp_path)
    (finding,) = old.findings
    assert set(apis) <= set(finding.apis)
    old = probe(apis, checks=checks[1:], python=paddle_python("3.0.0"), out=tmp_path)
    (finding,) = old.findings
    assert set(apis) <= set(finding.apis)
    assert "[[46344, 1], [1, 46344]]" in finding.details["call"]


def test_a_view_of_another_shape_cannot_take_a_transposed_gradient_on_3_0_0(report, paddle_python, tmp_path):
    old = probe(["paddle.view"], checks=["strided"], python=paddle_python("3.0.0"), out=tmp_path)
    words = "when the incoming gradient is a view"
    assert any(words in finding.message for finding in old.findings)
    assert not any(words in finding.message for finding in findings(report, "strided", "view"))
