"""Rank, families, titles and joined findings, on the real 3.3.1 wheel."""

import json
import os
import pty
import subprocess
import sys
from dataclasses import replace

import pytest
from probing import findings, short
from registry.trees import op, write

from opvet.findings import Baseline, Impact, render
from opvet.probe import probe
from opvet.probe import report as stored_report

F = "paddle.nn.functional."
TOP = "argmax argmin amax exp square unstack prod matmul as_strided linalg.eigvalsh Tensor.__setitem__"
TOP += " linalg.householder_product linalg.solve scatter"
LAYERS = "layer_norm group_norm linear nll_loss softsign square_error_cost"
CHECKS = ["empty", "strided", "unused-output", "grad-dtype", "gradient", "composite", "inplace"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("a run")


@pytest.fixture(scope="module")
def report(out):
    apis = [f"paddle.{name}" for name in TOP.split()] + [F + name for name in LAYERS.split()]
    return probe(apis, checks=CHECKS, out=out)


def titled(report, name, words):
    (finding,) = [f for f in report.findings if name in map(short, f.apis) and words in f.message]
    return finding


def test_a_wrong_result_of_an_ordinary_call_is_first_and_an_exotic_error_last(report):
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert errors[0].message == F + "layer_norm gives a wrong gradient when its weight is frozen"
    order = [
        titled(report, "prod", "at zero"),
        titled(report, "unstack", "unused"),
        titled(report, "argmax", "uninitialised"),
        titled(report, "exp", "decomposed"),
    ]
    assert sorted(order, key=errors.index) == order
    severities = [finding.severity.rank for finding in report.findings]
    assert severities == sorted(severities)


@pytest.mark.parametrize(
    ("name", "words", "impact", "family"),
    [
        ("layer_norm", "wrong gradient", "wrong-result", "frozen input"),
        ("argmax", "uninitialised", "memory", "unwritten output"),
        ("nll_loss", "with ignore_index=", "memory", None),
        ("unstack", "unused", "crash", "unused output"),
        ("exp", "float16", "error", "missing dtype"),
        ("exp", "decomposed", "wrong-result", "missing conjugate"),
        ("square", "decomposed", "wrong-result", "missing conjugate"),
        ("softsign", "wrong gradient for complex", "wrong-result", "complex gradient"),  # no conjugate helps
        ("group_norm", "when its weight has a zero", "wrong-result", "gradient at zero"),  # and not its bias
        ("eigvalsh", "wrong gradient for a batch", "wrong-result", "ignored batch"),  # not "for complex"
    ],
)
def test_impact_family_and_the_condition_in_the_title(report, name, words, impact, family):
    finding = titled(report, name, words).to_json()
    assert (finding["impact"], finding["family"]) == (impact, family)


def test_a_dtype_is_named_only_where_float32_is_sound(report):
    assert "float64" not in titled(report, "layer_norm", "wrong gradient").message
    parts = [part.message for finding in report.findings for part in finding.parts]
    assert "paddle.Tensor.__setitem__ gives a wrong gradient for float64" in parts


def test_no_two_titles_are_alike(report):
    titles = [finding.message.partition(" (SIG")[0] for finding in report.findings]
    assert len(titles) == len(set(titles)) > 20


def test_one_defect_that_several_checks_see_is_one_finding(report):
    assert titled(report, "prod", "at zero").checks == ("gradient", "composite")
    on_views = titled(report, "__setitem__", "on a view")
    assert ", as in x[" in on_views.message
    assert set(on_views.checks) == {"strided", "inplace"}
    assert {part.impact for part in on_views.parts} == {Impact.WRONG_RESULT, Impact.MEMORY}


def test_a_python_api_joins_the_kernel_below_it(report):
    square = titled(report, "square_error_cost", "decomposed")
    assert (square.apis[0], [kernel.name for kernel in square.kernels]) == ("paddle.square", ["square_grad"])
    assert F + "square_error_cost" in square.details["also"]
    assert titled(report, "linear", "empty").apis[0] == "paddle.matmul"


def test_the_faults_of_one_python_function_are_one_finding_that_the_worst_leads(report):
    finding = titled(report, "householder_product", "changes its input")
    assert finding.checks == ("inplace", "gradient")


def test_an_empty_input_joins_a_wrong_size_only_where_it_is_one(report):
    assert any("one size changed" in part.message for part in titled(report, "solve", "uninitialised").parts)
    assert titled(report, "scatter", "uninitialised").parts == ()


def test_such_a_finding_is_placed_where_the_size_should_be_refused(report, out, tmp_path):
    kernel = "void Solve() {}\nPD_REGISTER_KERNEL(solve, CPU, ALL_LAYOUT, Solve, float) {}"
    files = {
        "paddle/phi/kernels/solve.cc": kernel,
        "paddle/phi/infermeta/binary.cc": "void SolveInferMeta() {}",
        "paddle/phi/ops/yaml/ops.yaml": op(
            "solve", args="Tensor x, Tensor y", infer_meta="{func : SolveInferMeta}"
        ),
    }
    finding = titled(stored_report(out, source=write(tmp_path, files)), "solve", "uninitialised")
    assert [place.label for place in finding.locations][:2] == ["SolveInferMeta", "Solve"]


def test_twin_kernels_are_one_finding_and_other_kernels_are_not(report):
    assert titled(report, "argmax", "uninitialised") is titled(report, "argmin", "uninitialised")
    assert titled(report, "argmax", "uninitialised") is not titled(report, "amax", "uninitialised")


def test_other_defects_of_one_kernel_stay_apart(report):
    assert len({finding.id for finding in findings(report, "gradient", "layer_norm")}) == 1
    assert titled(report, "layer_norm", "empty").checks == ("empty",)
    assert titled(report, "softsign", "decomposed").checks == ("composite",)
    assert titled(report, "as_strided", "wrong gradient").parts == ()


def test_a_baseline_reports_the_new_part_of_an_accepted_finding(report, tmp_path):
    joined = titled(report, "argmax", "uninitialised")
    empty = Baseline(tmp_path / "baseline.json")
    first, second = (replace(report, findings=(part,)) for part in joined.parts)
    assert empty.accepting(first).apply(replace(report, findings=(joined,))).findings == second.findings
    whole = empty.accepting(report)
    assert whole.apply(report).findings == ()
    assert whole.apply(second).findings == ()  # as a run of that API alone reports it


def test_the_text_shows_a_family_together(report):
    text = render(report, "text")
    (section,) = [part for part in text.split("\n== ") if part.startswith("missing conjugate: 2 findings")]
    assert all(titled(report, name, "decomposed").short_id in section for name in ("exp", "square"))


def on_a_terminal(*arguments):
    reader, writer = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    command = [sys.executable, "-m", "opvet", *map(str, arguments)]
    with subprocess.Popen(command, stdout=writer, env=environment), os.fdopen(reader, "rb") as screen:
        os.close(writer)
        printed = b""
        try:
            while block := screen.read1():
                printed += block
        except OSError:  # Linux says so when the other end closes
            pass
    return printed.decode()


def test_a_terminal_gets_a_digest_and_the_rest_is_one_flag_away(report, out, opvet):
    digest = on_a_terminal("report", "--run", out)
    assert len(digest.splitlines()) < 70
    assert all(finding.short_id in digest for finding in report.findings[:10])
    assert all(finding.family in digest for finding in report.findings if finding.family)
    assert f"opvet report --run '{out}' --all" in digest
    for whole in (on_a_terminal("report", "--run", out, "--all"), opvet("report", "--run", out).stdout):
        assert all(finding.short_id in whole for finding in report.findings)


def test_a_stored_run_is_reported_again_whole_or_by_family(report, out, opvet):
    again = opvet("report", "--run", out, "--format", "json")
    assert again.returncode == 1
    assert [finding["id"] for finding in json.loads(again.stdout)["findings"]] == [
        f.id for f in report.findings
    ]
    family = json.loads(opvet("report", "--run", out, "--format", "json", "--family", "missing dtype").stdout)
    assert {finding["family"] for finding in family["findings"]} == {"missing dtype"}
    refused = opvet("report", "--run", out, "--family", "conjugate")
    assert refused.returncode == 2
    assert "'missing conjugate'" in refused.stderr
