"""What counts as one finding, and as the same finding after an edit."""

import json
import subprocess
from pathlib import Path

import pytest

from opvet.audit import audit
from opvet.findings import Baseline

KERNEL = "__global__ void Last(float* out, int length) { out[length - 1] = 0; }\n"
WRAPPER = "void {name}(float* out, int length) {{ Last<<<1, 1>>>(out, length); }}\n"
CALLER = (
    '#include "last.cuh"\nvoid {name}(const Tensor& x) {{ Last<<<1, 1>>>(nullptr, x.numel()); }}{comment}\n'
)


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git("init", "-q")


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)


def write(**files):
    for name, code in files.items():
        Path(name.replace("_", ".")).write_text(code)


def check(*paths, **options):
    return audit(paths or ["."], rules=["int32-*"], cache=False, **options)


def places(finding):
    return [(place.path, place.line) for place in finding.locations]


def accept_all():
    return Baseline(Path("baseline.json")).accepting(check())


def test_a_parameter_is_one_finding_across_files():
    write(last_cuh=KERNEL, a_cu=CALLER.format(name="A", comment=""), b_cu=CALLER.format(name="B", comment=""))
    [finding] = check().findings
    assert places(finding) == [("a.cu", 2), ("last.cuh", 1), ("b.cu", 2)]


def test_a_kernels_parameter_is_one_finding_through_wrappers():
    wrappers = WRAPPER.format(name="A") + WRAPPER.format(name="B")
    write(k_cu=KERNEL + wrappers + "void Run(const Tensor& x) {\n A(0, x.numel());\n B(0, x.numel());\n}")
    [finding] = check().findings
    assert {("k.cu", 5), ("k.cu", 6)} < set(places(finding))


def test_two_kernels_are_two_findings():
    launches = (
        "void Run(const Tensor& x) {\n Last<<<1, 1>>>(0, x.numel());\n First<<<1, 1>>>(0, x.numel());\n}"
    )
    write(k_cu=KERNEL + KERNEL.replace("Last", "First") + launches)
    assert len(check().findings) == 2


def test_a_stride_leads_with_the_product_that_wraps_and_shows_every_call():
    kernel = "__global__ void Row(float* out, int step) { out[blockIdx.x * step] = 0; }\n"
    callers = [f"void {name}(const Tensor& x) {{ Row<<<Blocks(), 1>>>(0, x.stride(0)); }}\n" for name in "AB"]
    write(k_cu=kernel + "".join(callers))
    [finding] = check().findings
    assert (finding.rule, places(finding)[0]) == ("int32-product", ("k.cu", 1))
    assert set(places(finding)) == {("k.cu", 1), ("k.cu", 2), ("k.cu", 3)}


def test_a_comment_silences_only_its_own_call():
    ignored = CALLER.format(name="A", comment="  // opvet: ignore[int32-argument] it is short")
    write(last_cuh=KERNEL, a_cu=ignored, b_cu=CALLER.format(name="B", comment=""))
    [finding] = check().findings
    assert places(finding)[0] == ("b.cu", 2)


def test_a_baseline_accepts_a_parameter_at_any_of_its_calls():
    write(last_cuh=KERNEL, a_cu=CALLER.format(name="A", comment=""), b_cu=CALLER.format(name="B", comment=""))
    report = accept_all().apply(check("b.cu"))
    assert (len(report.findings), len(report.accepted)) == (0, 1)


@pytest.mark.parametrize(
    "code",
    [
        "void f(const Tensor& {0}) {{ int {1} = {0}.numel(); Use({1}); }}",
        "void f(const Tensor& {0}) {{ for (int {1} = 0; {1} < {0}.numel(); ++{1}) Use({1}); }}",
        "__global__ void K(float* {0}, int {1}) {{ {0}[blockIdx.x * {1}] = 0; }}",
        "void g(int {1});\nvoid f(const Tensor& {0}) {{ g({0}.numel()); }}",
    ],
)
def test_renaming_variables_makes_nothing_new(code):
    write(k_cu=code.format("x", "total"))
    baseline = accept_all()
    git("add", ".")
    git("commit", "-qm", "before")
    write(k_cu=code.format("input", "amount"))
    outcome = baseline.apply(check()).summary["baseline"]
    assert (outcome["new"], outcome["accepted"], outcome["fixed"]) == (0, 1, [])
    assert not check(since="HEAD").findings


def test_a_twin_under_another_name_is_new():
    write(k_cu="void f(const Tensor& x) {\n int total = x.numel();\n}")
    baseline = accept_all()
    write(k_cu="void f(const Tensor& x) {\n int again = x.numel();\n int total = x.numel();\n}")
    [new] = baseline.apply(check()).findings
    assert places(new)[0] == ("k.cu", 2)


def test_an_error_made_from_accepted_warnings_is_new():
    code = "void f(const Tensor& x) {\n int rows = x.size(0);\n int cols = x.size(1);\n%s}"
    write(k_cu=code % "")
    baseline = accept_all()
    write(k_cu=code % " int all = rows * cols;\n")
    report = baseline.apply(check())
    assert [finding.rule for finding in report.findings] == ["int32-product"]
    assert not report.summary["baseline"]["fixed"]


def test_entries_of_the_first_release_cover_the_finding_that_they_became():
    """The entries are as opvet 0.1.0 wrote them for this file: one for each call."""
    kernel = "__global__ void Row(float* out, int step) { out[blockIdx.x * step] = 0; }\n"
    callers = [f"void {name}(const Tensor& x) {{ Row<<<Blocks(), 1>>>(0, x.stride(0)); }}\n" for name in "AB"]
    write(k_cu=kernel + "".join(callers))
    entries = [
        {
            "id": "276234d6cb2ba837",
            "rule": "int32-argument",
            "severity": "error",
            "path": "k.cu",
            "code": "a7cd800f",
        },
        {
            "id": "393bbe3e44dbe558",
            "rule": "int32-argument",
            "severity": "error",
            "path": "k.cu",
            "code": "0c00f04c",
        },
    ]
    Path("baseline.json").write_text(json.dumps({"version": 1, "accepted": entries}))
    outcome = Baseline.read("baseline.json").apply(check()).summary["baseline"]
    assert (outcome["new"], outcome["accepted"], outcome["fixed"]) == (0, 1, [])


def test_the_same_mistake_on_another_tensor_is_new():
    code = "void Run(const Tensor& x, const Tensor& y) {{ int {name} = {tensor}.numel(); }}\n"
    write(k_cu=code.format(name="n", tensor="x"))
    baseline = accept_all()
    write(k_cu=code.format(name="total", tensor="y"))
    assert len(baseline.apply(check()).findings) == 1


def write_two_callers():
    write(last_cuh=KERNEL, a_cu=CALLER.format(name="A", comment=""), b_cu=CALLER.format(name="B", comment=""))


def fixed_and_unchecked(baseline, *paths):
    outcome = baseline.apply(check(*paths)).summary["baseline"]
    return len(outcome["fixed"]), outcome["unchecked"]


def test_a_parameter_is_fixed_only_when_every_call_is_seen_to_be():
    write_two_callers()
    baseline = accept_all()
    write(a_cu="void A() {}\n")
    assert fixed_and_unchecked(baseline, "a.cu") == (0, 1)
    assert not baseline.pruned(check("a.cu")).apply(check()).findings
    write(b_cu="void B() {}\n")
    assert fixed_and_unchecked(baseline, "a.cu", "b.cu") == (1, 0)
    Path("b.cu").unlink()
    assert fixed_and_unchecked(baseline) == (1, 0)


@pytest.mark.parametrize("seen", ["a.cu", "b.cu"])
def test_a_rewrite_from_one_call_remembers_the_others(seen):
    write_two_callers()
    baseline = accept_all().accepting(check(seen))
    Path(seen).write_text("void Mended() {}\n")
    assert fixed_and_unchecked(baseline, seen) == (0, 1)


def test_a_rewrite_from_a_milder_call_keeps_the_graver_one_accepted():
    write_two_callers()
    write(b_cu=Path("b.cu").read_text().replace("x.numel()", "x.size(0)"))
    assert [finding.severity for finding in check("b.cu").findings] == ["warning"]
    assert not accept_all().accepting(check("b.cu")).apply(check()).findings


def test_a_lone_call_is_fixed_without_its_header():
    write(last_cuh=KERNEL, a_cu=CALLER.format(name="A", comment=""))
    baseline = accept_all()
    write(a_cu="void A() {}\n")
    assert fixed_and_unchecked(baseline, "a.cu") == (1, 0)
