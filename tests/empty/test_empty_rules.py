import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from audit.marks import assert_marks
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.audit import audit

FIXTURES = Path(__file__).parent / "fixtures"
RULES = ["wrong-empty-guard", "missing-empty-guard", "unwritten-output"]
HEADERS = Path(importlib.util.find_spec("paddle").origin).parent / "include/paddle/phi/kernels"


def findings(*paths):
    report = audit(paths, rules=RULES, cache=False, jobs=1)
    assert not [part for part in report.summary["unparsed"] if "internal" in part["reason"]]
    return report.findings


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("fixture", ["missing.cu", "wrong.cu", "unwritten.cc", "callers"])
def test_findings_are_on_the_marked_lines_only(fixture, rule):
    assert_marks(FIXTURES / fixture, rule)


def test_a_finding_names_both_tensors_and_shows_the_way_to_the_work():
    (found,) = [each for each in findings(FIXTURES / "wrong.cu") if each.message.startswith("PickKernel")]
    assert "when `x` is empty, but `index` can be empty alone" in found.message
    labels = [location.label for location in found.locations]
    assert labels == ["tests `x`", "calls PickRows", "launches an empty grid"]


def test_the_wheels_own_guards_give_few_findings_and_one_that_the_wheel_confirms():
    guarded = [path for path in (HEADERS / "impl").glob("[a-d]*.h") if b"numel() == 0" in path.read_bytes()]
    assert len(guarded) > 20
    errors = [found.message for found in findings(*guarded) if found.severity == "error"]
    assert [message.split()[0] for message in errors] == ["BmmKernel"]
    program = (
        "import ctypes, paddle; ctypes.CDLL(None).mallopt(-6, 0x55); "  # M_PERTURB marks fresh memory
        "print(bool(paddle.bmm(paddle.ones([2, 30, 0]), paddle.ones([2, 0, 40])).numpy().any()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"


@st.composite
def sizes(draw, depth=3):
    """An integer expression in C++, and its value when `x` is empty and `d` is 4."""
    if depth == 0 or draw(st.booleans()):
        return draw(st.sampled_from([("x.numel()", 0), ("x.dims()[0]", 0), ("d", 4), ("1", 1), ("256", 256)]))
    (a, first), (b, second) = draw(sizes(depth - 1)), draw(sizes(depth - 1))
    return draw(
        st.sampled_from(
            [
                (f"({a} + {b})", first + second),
                (f"({a} * {b})", first * second),
                (f"std::min({a}, {b})", min(first, second)),
                (f"std::max({a}, {b})", max(first, second)),
                (f"(({a} + d - 1) / d)", (first + 3) // 4),
                (f"(x.numel() == 0 ? {a} : {b})", first),
            ]
        )
    )


@settings(max_examples=20)
@given(st.lists(sizes(), min_size=10, max_size=10))
def test_a_launch_is_reported_only_if_its_size_really_is_zero(tmp_path_factory, grids):
    path = tmp_path_factory.mktemp("grids") / "grids.cu"
    kernel = "void N{}Kernel(const DenseTensor& x, int d) {{ Work<<<{}, 1>>>(); }}\n"
    path.write_text("".join(kernel.format(number, code) for number, (code, _) in enumerate(grids)))
    reported = {found.locations[0].line - 1 for found in findings(path)}
    assert reported <= {number for number, (_, value) in enumerate(grids) if value == 0}
    assert reported >= {number for number, (code, _) in enumerate(grids) if code.startswith("x.")}
