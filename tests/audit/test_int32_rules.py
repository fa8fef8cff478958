import importlib.util
import re
from pathlib import Path

import pytest
from audit.marks import FIXTURES, assert_marks

from opvet.audit import audit

INT32 = FIXTURES / "int32"


@pytest.mark.parametrize("name", sorted(path.name for path in INT32.iterdir() if path.name != "silent"))
def test_marked_lines_are_reported_and_no_others(name):
    assert assert_marks(INT32 / name, "int32-*").findings


@pytest.mark.parametrize("path", sorted((INT32 / "silent").iterdir()), ids=lambda path: path.name)
def test_safe_code_is_silent(path):
    assert not assert_marks(path, "int32-*").findings


def findings_in(tmp_path, code, settings=""):
    (tmp_path / "kernel.cu").write_text(code)
    (tmp_path / "opvet.toml").write_text(settings)
    return audit([tmp_path], rules=["int32-*"], cache=False).findings


def test_one_finding_shows_the_way_from_the_size_to_its_use():
    findings = audit([INT32 / "across"], rules=["int32-argument"]).findings
    launch = next(finding for finding in findings if "Update" in finding.message)
    assert launch.message == "the element count of `x` is passed to the 32-bit parameter `ndim` of `Update`"
    assert [(place.path.rpartition("/")[2], place.line) for place in launch.locations] == [
        ("launch.cu", 5),
        ("kernel.cuh", 5),
        ("kernel.cuh", 6),
        ("kernel.cuh", 7),
    ]
    assert launch.locations[0].source.strip().startswith("x->numel());")
    assert "template parameter" in launch.details["advice"]


def test_an_alias_that_sets_the_width_is_shown():
    findings = audit([INT32 / "across"], rules=["int32-narrowing"]).findings
    assert "using offset_t = uint32_t;" in [place.source for place in findings[0].locations]


@pytest.mark.parametrize(
    ("statement", "severity", "smallest"),
    [
        ("int n = x.numel();", "error", "2,147,483,648 elements, 8 GiB of float32"),
        ("unsigned n = x.numel();", "error", "4,294,967,296 elements, 16 GiB of float32"),
        ("int n = x.numel() * 4;", "error", "536,870,912 elements, 2 GiB of float32"),
        ("int n = x.numel() / 2;", "warning", "4,294,967,296 elements, 16 GiB of float32"),
        ("int n = x.dims()[1];", "warning", "a dimension of 2,147,483,648, at least 8 GiB of float32"),
        (
            "int n = x.dims()[0] * x.dims()[1];",
            "error",
            "2,147,483,648 elements, 8 GiB of float32, as with two of the dimensions at 46,341",
        ),
    ],
)
def test_severity_and_smallest_tensor(tmp_path, statement, severity, smallest):
    [finding] = findings_in(tmp_path, f"void f(const DenseTensor& x) {{ {statement} }}")
    assert (finding.severity, finding.details["breaks at"]) == (severity, smallest)


def test_a_thread_index_kept_in_an_int_breaks_at_the_signed_limit(tmp_path):
    code = "__global__ void K(half* p, size_t n) { %s i = blockIdx.x * blockDim.x; if (i < n) p[i] = 0; }"
    limits = [findings_in(tmp_path, code % type)[0].details["breaks at"] for type in ("int", "size_t")]
    assert limits == ["2,147,483,649 elements, 4 GiB of half", "4,294,967,297 elements, 8 GiB of half"]


def test_dimensions_that_make_a_product_are_its_locations_unless_that_rule_is_off(tmp_path):
    code = "void f(const DenseTensor& x) {\n int h = x.dims()[0];\n int w = x.dims()[1];\n int n = h * w;\n}"
    [finding] = findings_in(tmp_path, code)
    assert [place.line for place in finding.locations] == [4, 2, 3]
    alone = audit([tmp_path], rules=["int32-narrowing"]).findings
    assert [finding.locations[0].line for finding in alone] == [2, 3]


def test_a_warning_says_why_it_is_no_error(tmp_path):
    code = (
        "void f(const Tensor& x, const Tensor& offsets) {\n int a = x.numel();\n int c = offsets.numel();\n}"
    )
    error, warning = findings_in(tmp_path, code)
    assert "no error" not in error.details
    assert "one entry for each row" in warning.details["no error"]


def test_a_benchmark_gets_no_error(tmp_path):
    for name in ("copy_benchmark.cc", "copy.cc"):
        (tmp_path / name).write_text("void f(const Tensor& x) { int n = x.numel(); }")
    assert [finding.severity for finding in audit([tmp_path], rules=["int32-*"]).findings] == [
        "error",
        "warning",
    ]


@pytest.mark.parametrize(
    ("header", "severity"), [("gtest/gtest.h", "warning"), ("gtest/gtest_prod.h", "error")]
)
def test_a_file_that_includes_a_test_framework_gets_no_error(tmp_path, header, severity):
    (tmp_path / "copy.cc").write_text(
        f"#include <{header}>\nvoid f(const Tensor& x) {{ int n = x.numel(); }}"
    )
    assert [finding.severity for finding in audit([tmp_path], rules=["int32-*"]).findings] == [severity]


def test_a_project_adds_its_own_sizes(tmp_path):
    code = "void f(Blob* b, int64_t cells) { int n = b->volume(); int w = b->extent(1); int c = cells; }"
    assert not findings_in(tmp_path, code)
    settings = "[sizes]\ncounts = ['volume']\ndimensions = ['extent']\ncount-names = ['cells']"
    assert sorted(f.severity for f in findings_in(tmp_path, code, settings)) == ["error", "error", "warning"]


def test_the_helpers_in_a_file_of_tests_are_passed_over(tmp_path):
    code = "void Check(const Tensor& x) { int n = x.numel(); }\nTEST(Copy, Small) { Check(Make(3)); }"
    for name in ("copy_test.cc", "latest.cc"):
        (tmp_path / name).write_text(code)
    [finding] = audit([tmp_path], rules=["int32-*"]).findings
    assert finding.locations[0].path.endswith("latest.cc")


def test_a_project_can_call_a_name_small(tmp_path):
    code = "void f(int64_t count) { int n = count; }"
    assert findings_in(tmp_path, code)
    assert not findings_in(tmp_path, code, "[sizes]\nsmall-names = ['count']")


def test_the_step_in_a_dispatch_is_checked_on_request(tmp_path):
    code = (INT32 / "silent" / "guards.cu").read_text()
    [finding] = findings_in(tmp_path, code, "check-dispatch = true")
    assert (finding.rule, finding.locations[0].line) == ("int32-loop", 6)


def test_a_loop_macro_in_a_header_is_checked_without_a_user(tmp_path):
    macro = "#define LOOP(i, n) \\\n  for (int64_t i = {}; i < (n); ++i)\n"
    (tmp_path / "bad.h").write_text(macro.format("blockIdx.x * blockDim.x"))
    (tmp_path / "good.h").write_text(macro.format("int64_t(blockIdx.x) * blockDim.x"))
    [finding] = audit([tmp_path], rules=["int32-*"]).findings
    assert (finding.locations[0].path.rpartition("/")[2], finding.locations[0].line) == ("bad.h", 2)


def test_real_headers():
    """Paddle's own headers, where the kernels' helpers live."""
    funcs = Path(importlib.util.find_spec("paddle").origin).parent / "include/paddle/phi/kernels/funcs"
    report = audit([funcs / "values_vectors_functor.h", funcs / "sequence2batch.h"], rules=["int32-*"])
    assert not report.summary["unparsed"]
    assert any("`i` counts up to" in finding.message for finding in report.findings)
    assert not [f for f in report.findings if re.search(r"\b(rank|axis) =", f.locations[0].source)]


@pytest.mark.parametrize(("include", "found"), [("mini/types.h", 1), ("types.h", 0)])
def test_angle_brackets_find_a_header_by_its_folder_and_name(tmp_path, include, found):
    (tmp_path / "include/mini").mkdir(parents=True)
    (tmp_path / "include/mini/types.h").write_text("typedef int extent_t;")
    (tmp_path / "op.cc").write_text(
        f"#include <{include}>\nvoid f(const Tensor& x) {{ extent_t n = x.numel(); }}"
    )
    assert len(audit([tmp_path], rules=["int32-*"]).findings) == found
