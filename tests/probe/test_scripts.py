"""`--script`: a user's script runs as it would alone, and its calls are checked as it has made them."""

import json
import sys
from pathlib import Path

import pytest
from probing import FIXTURES, run_script, short, status

from opvet import OpvetError
from opvet.probe import compare, probe
from opvet.probe.calls import read_calls
from opvet.probe.engine.catalog import describe_build
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.program import Amp
from opvet.probe.model.settings import Settings
from opvet.probe.recording import UserScript

FINE_TUNE, MODES = FIXTURES / "scripts" / "fine_tune.py", FIXTURES / "scripts" / "modes.py"


@pytest.fixture(scope="module")
def build():
    with Worker(Settings(sys.executable)) as worker:
        return describe_build(worker)


def probe_in(folder, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return probe(out=folder / "out", **options)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    return folder, probe_in(folder, script=FINE_TUNE, script_args=["norm"], patience=50)


def test_a_frozen_layer_norm_is_told_of_at_its_own_line_and_nothing_else_is(frozen):
    (finding,) = frozen[1].findings  # batch_norm and max_pool2d have defects too, for other calls
    assert finding.message.endswith("layer_norm gives a wrong gradient when its weight is frozen")
    assert finding.details["layer"] == "norm (LayerNorm)"
    called, made = finding.locations
    assert (Path(called.path).name, called.source) == ("fine_tune.py", "features = self.norm(features)")
    assert FINE_TUNE.read_text().splitlines()[called.line - 1].strip() == called.source
    assert made.source == "self.norm = nn.LayerNorm(8)"
    assert "AssertionError" in run_script(frozen[0] / finding.repro).stderr


def test_its_other_calls_are_checked_and_it_is_stopped_before_it_saves(frozen):
    folder, report = frozen
    assert {status(report, check, "conv2d") for check in ("replay", "gradient", "peer")} == {"passed"}
    assert status(report, "reference", "max_pool2d") == status(report, "gradient", "dropout") == "passed"
    assert status(report, "static", "conv2d") == status(report, "amp", "conv2d") == "not_applicable"
    assert status(report, "peer", "adam_") == "not_run"
    assert "after 50 calls with nothing new" in "\n".join(report.summary_lines)
    assert "loss" in Path(report.summary["script"]["log"]).read_text()
    assert not (folder / "half_trained.pdparams").exists()


def test_the_recording_is_tried_on_another_build(frozen, paddle_python, tmp_path):
    folder, report = frozen
    recording, python = report.summary["script"]["recording"], paddle_python("3.0.0")
    other = probe(calls=[recording], checks=["gradient"], python=python, out=tmp_path, jobs=1)
    assert [(f.id, f.details["layer"]) for f in other.findings] == [
        (report.findings[0].id, "norm (LayerNorm)")
    ]
    assert not compare(folder / "out", tmp_path).regressed


def test_the_same_script_with_another_layer_frozen_is_clean(opvet):
    options = ["--check", "gradient", "--patience", 50, "--jobs", 1, "--format", "json"]
    result = opvet("probe", "--script", FINE_TUNE, *options, "--", "head")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["summary"]["matrix"]["paddle.nn.functional.layer_norm"]["gradient"][
        "ran"
    ]


@pytest.fixture(scope="module")
def modes(tmp_path_factory):
    report = probe_in(tmp_path_factory.mktemp("modes"), script=MODES, checks=["amp", "static"])
    lines = {}
    for line in read_calls(report.summary["script"]["recording"]):
        lines.setdefault(short(line.call.api), []).append(line)
    return report, lines


def test_a_recording_has_strides_and_the_gradients_that_are_taken(modes):
    first = {name: lines[0] for name, lines in modes[1].items()}
    wanting = {name for name, line in first.items() if line.call.tensors[0].wants_gradient}
    assert wanting == {"gelu", "transpose", "sin", "chunk", "linear"}
    assert {"cos", "tanh"} <= first.keys()
    assert first["sin"].call.tensors[0].strides == (1, 4)
    assert first["chunk"].usage.unused == (0,)
    assert first["__getitem__"].call.tensors[1].values == (2, 0)
    assert not arrays_for(first["maximum"].call)[1].any()  # a constant that is no weight stays as it is
    assert not {"numpy", "reshape", "randn"} & first.keys()


def test_amp_and_to_static_are_checked_only_where_the_script_uses_them(modes):
    report, lines = modes
    usages = {name: (each[0].usage.amp, each[0].usage.to_static) for name, each in lines.items()}
    assert {name: usage for name, usage in usages.items() if usage != (None, False)} == {
        "exp": (Amp("O1", "bfloat16"), False),
        "linear": (Amp("O1", "float16"), True),
    }
    assert (status(report, "static", "linear"), status(report, "static", "exp")) == (
        "passed",
        "not_applicable",
    )
    assert any(gap.rule == "amp" and "is not cast" in gap.reason for gap in report.gaps)
    assert not report.findings


def test_a_number_that_changes_every_step_and_a_backward_of_its_own_are_gaps(modes):
    report, lines = modes
    assert len(lines["scale"]) == 16
    assert [short(gap.api) for gap in report.gaps if "not recorded" in gap.reason] == ["scale", "Doubles"]


def test_a_view_a_pool_and_a_crash_are_found_as_the_script_meets_them(tmp_path):
    (tmp_path / "a script.py").write_bytes(
        "# coding: gbk\r\n"
        "import ctypes, paddle  # 训练\r\n"
        "paddle.randn([4, 5]).T[:, [0, 2]]\r\n"
        "paddle.nn.AvgPool2D(3, 2, 1, divisor_override=4)(paddle.randn([1, 2, 7, 7]))\r\n"
        "paddle.nn.Conv2D(1, 1, 3, padding='SAME', dilation=2)(paddle.randn([1, 1, 7, 7]))\r\n"
        "paddle.nn.functional.nll_loss(paddle.randn([3, 5]), paddle.to_tensor([2, 1, 0]), ignore_index=1)\r\n"
        "ctypes.string_at(0)\r\n".encode("gbk")
    )
    report = probe_in(tmp_path, script="a script.py", jobs=1)
    found = {(finding.locations[0].line, finding.rule) for finding in report.findings}
    assert found == {(3, "replay"), (4, "reference"), (5, "peer"), (6, "gradient")}
    assert "a script.py died after" in "\n".join(report.summary_lines)


def test_a_crash_that_no_call_explains_is_the_scripts_own(tmp_path):
    (tmp_path / "train.py").write_text("import ctypes, paddle\npaddle.ones([2]).exp()\nctypes.string_at(0)\n")
    with pytest.raises(OpvetError, match=r'(?s)itself died \(SIGSEGV\).*train.py", line 3'):
        probe_in(tmp_path, script="train.py", checks=["replay"], jobs=1)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import paddle\nimport helper\n", r"(?s)itself raised.*line 2.*helper.py.*ValueError: .*shape"),
        ("import sys\nsys.exit('no data folder')\n", "(?s)itself exited with code 1.*no data folder"),
        ("def broken(:\n", "SyntaxError"),
        ("print('nothing')\n", "never imported Paddle"),
    ],
)
def test_a_script_that_fails_is_reported_as_itself(build, tmp_path, source, words):
    (tmp_path / "train.py").write_text(source)
    (tmp_path / "helper.py").write_text("import paddle\npaddle.ones([2]).reshape([3])\n")
    with pytest.raises(OpvetError, match=words) as caught:
        UserScript(tmp_path / "train.py").record(sys.executable, build, tmp_path)
    assert "opvet/" not in str(caught.value)
    assert not (tmp_path / "recordings" / "train.txt").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"script": "missing.py"}, "is not a file"),
        ({"script": MODES, "checks": ["empty"]}, "checks calls as made"),
        ({"script": MODES, "shard": (1, 2)}, "one machine"),
        ({"script": MODES, "patience": 0}, "must be positive"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_the_script_runs(tmp_path, options, words):
    with pytest.raises(OpvetError, match=words):
        probe(out=tmp_path, **options)
