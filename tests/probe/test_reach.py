"""What users report, on the real 3.3.1 wheel: where each check must fire, and where it must stay silent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from probing import findings, run_script, status

from opvet import OpvetError
from opvet.probe import probe
from opvet.probe.engine import supervisor
from opvet.probe.model.settings import NEEDS_PEER

CHECKS = ["invalid", "special", "static", "inference", "second-gradient", "peer"]
APIS = """
    split hypot isclose trunc equal_all diag concat cos nn.functional.leaky_relu nn.functional.selu
    nn.functional.softplus nn.functional.upsample
    nn.functional.affine_grid Tensor.to_dense sparse.sin nn.SimpleRNN nn.LSTMCell
    optimizer.Adam optimizer.SGD distribution.Geometric.kl_divergence distribution.Normal.log_prob compat.sort
"""
FIRES = [
    ("invalid", "split", "error", "dies when its num_or_sections are negative"),
    ("invalid", "to_dense", "error", "dies when its cols are out of range"),
    ("invalid", "affine_grid", "error", "dies when its out_shape is 0"),
    ("special", "hypot", "error", "on huge values"),
    ("special", "isclose", "error", "on an infinity"),
    ("special", "trunc", "error", "past 2^53"),
    ("special", "diag", "error", "when its padding_value is past 2^53"),
    ("static", "equal_all", "error", "declares a wrong dtype"),
    ("static", "diag", "error", "declares a wrong shape with a dynamic batch"),
    ("inference", "softplus", "error", "gives a wrong result in the predictor with oneDNN"),
    ("inference", "upsample", "error", "raises an error in the predictor with oneDNN"),
    ("inference", "leaky_relu", "error", "dies after conv2d in the predictor with oneDNN"),
    ("second-gradient", "concat", "error", "for a second gradient when"),
    ("peer", "to_dense", "error", "differs from its dense form"),
    ("peer", "Adam", "error", "differs from its dense form"),
    ("peer", "kl_divergence", "warning", "gives another result than PyTorch"),
    ("peer", "affine_grid", "warning", "gives another result than PyTorch"),
]
SILENT = [
    *((check, "cos") for check in CHECKS),
    *(("peer", name) for name in ("selu", "sin", "SimpleRNN", "LSTMCell", "SGD", "log_prob", "sort")),
    ("invalid", "hypot"),
    ("static", "softplus"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return probe(
        [f"paddle.{name}" for name in APIS.split()], checks=CHECKS, out=tmp_path_factory.mktemp("out")
    )


@pytest.mark.parametrize(("check", "name", "severity", "words"), FIRES)
def test_a_defect_of_3_3_1_is_found(report, check, name, severity, words):
    messages = [finding.message for finding in findings(report, check, name, severity)]
    assert any(words in message for message in messages), messages


@pytest.mark.parametrize(("check", "name"), SILENT)
def test_a_sound_operator_passes(report, check, name):
    assert status(report, check, name) == "passed"


def test_no_check_trips_over_its_own_cases(report):
    assert not [reason for reason in report.summary["reasons"]["not_run"] if "check itself" in reason]
    assert not [reason for reason in report.summary["reasons"]["not_run"] if "could not be planned" in reason]


@pytest.mark.parametrize(("name", "severity"), [("Adam", "error"), ("kl_divergence", "warning")])
def test_a_script_of_the_peer_holds_its_values_and_needs_no_pytorch(report, name, severity):
    script = Path(findings(report, "peer", name, severity)[0].repro)
    assert "import torch" not in script.read_text()
    assert "AssertionError" in run_script(script).stderr


def test_the_script_of_an_index_far_before_a_tensor_dies_alone(tmp_path):
    report = probe(["paddle.nn.functional.max_unpool3d"], checks=["invalid"], out=tmp_path, jobs=1)
    (finding,) = [finding for finding in report.findings if "indices are out of range" in finding.message]
    assert run_script(finding.repro).returncode < 0


def test_the_peer_judges_two_options_together(tmp_path):
    report = probe(["paddle.nn.functional.cross_entropy"], checks=["peer"], out=tmp_path, jobs=1)
    assert any("label_smoothing" in f.message and "ignore_index" in f.message for f in report.findings)


def test_a_sparse_finding_names_the_sparse_kernel(report):
    assert [kernel.name for kernel in findings(report, "peer", "to_dense")[0].kernels] == ["coo_to_dense"]


def test_a_finding_of_a_chain_names_each_of_its_apis(report):
    (finding,) = [f for f in findings(report, "inference", "leaky_relu") if "dies" in f.message]
    assert {"paddle.nn.functional.leaky_relu", "paddle.nn.functional.conv2d"} <= set(finding.apis)
    assert finding.family == "predictor"


def test_the_summary_counts_the_kernels_that_ran_and_lists_the_others(report):
    kernels = report.summary["kernels"]
    unreached = set(kernels["unreached"])
    assert kernels["registered"] - kernels["reached"] == len(unreached)
    assert 0 < kernels["forward"]["reached"] < kernels["reached"]
    launched = {
        "cos",
        "cos_double_grad",
        "sin_coo",
        "sin_csr",
        "rnn",
        "adam_dense_param_sparse_grad",
        "fetch",
    }
    assert not launched & unreached
    assert {"svd", "tan_coo", "lamb"} <= unreached
    assert any(line.lstrip().startswith("kernels") for line in report.summary_lines)
    assert not [gap for gap in report.gaps if "kernel svd" in gap.reason]


def test_without_pytorch_the_peer_says_how_to_get_it_and_still_judges_sparse_tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "own_peer", lambda: "")
    report = probe(["paddle.cos", "paddle.Tensor.to_dense"], checks=["peer"], out=tmp_path, jobs=1)
    assert report.summary["matrix"]["paddle.cos"]["peer"]["reason"] == NEEDS_PEER
    assert any("--peer" in line and "extra" in line for line in report.summary_lines)
    assert findings(report, "peer", "to_dense")


def test_a_peer_without_pytorch_is_refused_at_once(tmp_path, paddle_python):
    with pytest.raises(OpvetError, match="has no torch; give --peer"):
        probe(["paddle.cos"], peer=paddle_python("3.0.0"), out=tmp_path)
    with pytest.raises(OpvetError, match="is not a program"):
        probe(["paddle.cos"], peer=tmp_path / "nothing", out=tmp_path)


def test_an_older_wheel_is_judged_by_a_peer_in_another_python(opvet, paddle_python):
    apis = ["--api=paddle.divide", "--check=peer", "--jobs=1", "--format=json"]
    result = opvet("probe", *apis, "--python", paddle_python("2.6.2"), "--peer", sys.executable)
    assert result.returncode == 1, result.stderr
    assert any("int64" in finding["details"]["call"] for finding in json.loads(result.stdout)["findings"])


def test_a_question_that_kills_pytorch_costs_only_itself(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("""
import os, sys
if "opvet.probe.worker.peer.serve" in sys.orig_argv:
    import torch
    torch.sin = lambda x: os.abort()
""")
    code = f"""
import os, sys
from opvet.probe.calls.notation import parse_call
from opvet.probe.model.case import NotRun
from opvet.probe.model.peer import PeerQuestion, ApiSignature
from opvet.probe.model.program import Program
from opvet.probe.worker.peer.line import PeerLine
os.environ["PYTHONPATH"] = {str(tmp_path)!r}
line = PeerLine(sys.executable)
for name in ("cos", "sin", "cos"):
    question = PeerQuestion(Program(parse_call(f"paddle.{{name}}(float32([0]))")), ApiSignature(("x",), {{}}))
    half = b"0123456789abcdef " + question.text[:20].encode()  # as a killed process leaves it
    os.write(line._process.stdin.fileno(), half)
    try:
        print([value.array.tolist() for value in line.ask(question, lambda: None).values.values()])
    except NotRun as reason:
        print(reason)
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert said.stdout.splitlines() == ["[[1.0]]", "PyTorch dies or hangs on it", "[[1.0]]"], said.stderr


def test_the_predictor_of_3_0_0_is_not_blamed_for_a_model_without_weights(tmp_path, paddle_python):
    apis = ["paddle.cos", "paddle.dist"]
    report = probe(apis, checks=["inference"], python=paddle_python("3.0.0"), out=tmp_path, jobs=1)
    assert (status(report, "inference", "cos"), status(report, "inference", "dist")) == ("not_run", "passed")


def test_index_expressions_are_judged_by_numpy(tmp_path):
    report = probe(["paddle.Tensor.__getitem__"], checks=["reference"], out=tmp_path, jobs=1)
    messages = [finding.message for finding in report.findings]
    assert any("gives a wrong result for None beside an index array" in message for message in messages), (
        messages
    )
    assert not [message for message in messages if "for index arrays" in message or "for a mask" in message]


def test_a_call_file_takes_the_forms_of_paddles_tracer(tmp_path):
    tensor = 'Tensor(paddle.Size([3, 4]),"float32"'
    lines = [
        f"paddle.tanh({tensor},place=Place(gpu:1)), )",
        f"paddle.tanh({tensor},place=Place(cpu),is_contiguous=False,strides=[0, 2]), )",
        f"paddle.ones_like({tensor}), device=Place(gpu:0), )",
        f"paddle._C_ops.tanh({tensor}), )",
        f"paddle._C_ops.full_like({tensor}), 1.5, Dtype(float32), Place(gpu:0), )",
        f"paddle.Tensor.add_({tensor},is_contiguous=False,strides=[0, 1]), {tensor}), )",
        f"paddle.compat.max({tensor}), )",
        f"paddle.incubate.nn.functional.swiglu({tensor}), )",
        f"paddle.narrow({tensor},is_contiguous=False,strides=[1, 3]), 1, 1, 2, )",
        'paddle._C_ops.save_combine(Tensor([2],"float32"), "stolen", )',
        f"paddle.sparse.sin({tensor}), )",
    ]
    (tmp_path / "calls.txt").write_text("\n".join(lines))
    summary = probe(calls=[tmp_path / "calls.txt"], checks=["replay"], out=tmp_path / "out", jobs=1).summary
    assert summary["bad_lines"]["count"] == 0
    assert summary["cases"] == {"passed": 9, "failed": 0, "refused": 0, "not_run": 2}
