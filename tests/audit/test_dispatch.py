import re
import shutil
import subprocess
from collections import Counter
from math import prod

import pytest
from audit.marks import FIXTURES
from hypothesis import given
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.audit import audit, fix
from opvet.audit.dispatch.polynomial import Polynomial

RULES = ["int32-*"]
LAUNCH = re.compile(r"(\w+(?:<[\w, ]+>)?)<<<(.*?)>>>(\(.*?\));", re.DOTALL)
# A program, a shape, the index type that it must choose, and what it must print.
RUNS = [
    ("scale", [1000], "int", 21),
    ("scale", [2**31 - 2**24 - 1], "int", 21),
    ("scale", [2**31 - 1], "int64_t", 21),
    ("scale", [2**31 + 1], "int64_t", 21),
    ("scale", [2**32 + 5], "int64_t", 21),
    ("pool", [3, 8, 8], "int", 9),
    ("pool", [2**19 - 1, 64, 64], "int", 9),
    ("pool", [2**19 + 1, 64, 64], "int64_t", 9),
    ("pool", [1, 46352, 46352], "int64_t", 9),
    ("argmax", [2**15 - 1, 256, 256], "int", 256**2 - 1),
    ("argmax", [2**15 + 1, 256, 256], "int64_t", 256**2 - 1),
]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = shutil.copytree(FIXTURES / "dispatch", tmp_path_factory.mktemp("dispatch") / "programs")
    fix([folder], rules=RULES, dispatch=True).write()
    return folder


def built_for_host(source, folder):
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    program = folder / f"{source.stem}.host"
    if not program.exists():
        code = LAUNCH.sub(r'RunOnHost(\2, "\1", [&] { \1\3; });', source.read_text())
        flags = ["-std=c++17", "-fsanitize=undefined", "-fno-sanitize-recover=all", f"-I{source.parent}"]
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", program], input=code, text=True, check=True)
    return program


def run(program, shape):
    done = subprocess.run([program, *map(str, shape)], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("the memory cannot be reserved, or there is no GPU")
    return done


@pytest.mark.parametrize(("name", "shape", "index", "value"), RUNS)
def test_values_are_right_on_both_sides_of_the_limit(programs, name, shape, index, value):
    done = run(built_for_host(programs / f"{name}.cu", programs), shape)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(rf"\w+<(char, )?{index}> {value}\n", done.stdout)


@pytest.mark.parametrize(("name", "shape", "value"), [(n, s, v) for n, s, index, v in RUNS if index != "int"])
def test_the_same_sizes_fail_without_the_fix(tmp_path_factory, name, shape, value):
    folder = tmp_path_factory.getbasetemp()
    done = run(built_for_host(FIXTURES / "dispatch" / f"{name}.cu", folder), shape)
    assert done.returncode != 0 or done.stdout.split()[-1] != str(value)


def test_a_place_that_does_not_fit_the_mask_fails_loudly(programs):
    done = run(built_for_host(programs / "argmax.cu", programs), [1, 46352, 46352])
    assert done.returncode != 0
    assert "A size exceeds INT_MAX, the 32-bit limit in mask." in done.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize("name", ["scale", "pool", "argmax"])
def test_they_compile_and_on_a_gpu_are_right(programs, name):
    subprocess.run(
        ["nvcc", "-std=c++17", "-Werror", "all-warnings", f"{name}.cu", "-o", name], cwd=programs, check=True
    )
    for shape, value in ((shape, value) for each, shape, _, value in RUNS if each == name):
        done = run(programs / name, shape)
        assert (done.returncode, done.stdout) == (0, f"{value}\n")


def test_nothing_is_left_and_a_second_run_changes_nothing(programs):
    assert not audit([programs], rules=RULES).findings
    assert not fix([programs], rules=RULES, dispatch=True).changes


KERNEL = """\
__global__ void Copy(int n, const float* in, float* out) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    STEP
  }
}
"""
LAUNCHER = """\
void Launch(const DenseTensor& x, DenseTensor* y, dim3 grid, dim3 block) {
  int n = x.numel();
  Copy<<<grid, block>>>(n, x.data<float>(), y->data<float>());
}
"""


def dispatched(tmp_path, step="out[i] = in[i];", before="", launcher=LAUNCHER, **others):
    """The file after the fix, on one line; or else why it was not dispatched."""
    path = tmp_path / "copy.cu"
    path.write_text(f"#include <cstdint>\n{before}\n{KERNEL.replace('STEP', step)}{launcher}")
    for name, text in others.items():
        (tmp_path / name.replace("_", ".")).write_text(text)
    patch = fix([tmp_path], rules=RULES, dispatch=True, cache=False)
    patch.write()
    return " ".join(path.read_text().split()) if patch.dispatched else next(iter(patch.refused.values()))


def test_the_count_has_room_for_one_more_step(tmp_path):
    assert "if (n + static_cast<int64_t>(block.x) * grid.x <= std::numeric_limits<int>::max())" in dispatched(
        tmp_path
    )


def test_a_longer_step_gets_more_room(tmp_path):
    (tmp_path / "vector.cu").write_text(
        KERNEL.replace("STEP", "out[i] = in[i];")
        .replace("gridDim.x", "gridDim.x * Width")
        .replace("__global__", "template <int Width> __global__")
        + LAUNCHER.replace("Copy<<<", "Copy<4><<<")
    )
    [(_, after)] = fix([tmp_path], rules=RULES, dispatch=True).changes.values()
    assert b"n + static_cast<int64_t>(block.x) * grid.x * 4 <=" in after
    assert b"Copy<4, int64_t><<<" in after


def test_each_tensor_that_is_reached_further_is_counted(tmp_path):
    code = dispatched(tmp_path, "out[i] = in[static_cast<int>(in[i]) * n + i];")
    assert "std::max<int64_t>({n, x.numel()})" in code


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("int j = i + n; if (j >= n) j -= n; out[j] = in[i];", "if (n * 2 + "),
        ("out[i] = in[min(i + 5, n - 1)];", "if (n + 4 + "),
        ("int lo = 0; while (lo < i) lo = (lo + i) / 2 + 1; out[i] = in[lo];", " * 2 + "),
        ("out[i] = in[i]; i += blockDim.x * gridDim.x;", "grid.x * 2 <="),
        (
            "int source = static_cast<int>(0.5 * i); out[i] = in[source];",
            "IndexT source = static_cast<IndexT>(",
        ),
    ],
)
def test_what_is_computed_on_the_way_to_an_offset_must_fit_too(tmp_path, step, expected):
    assert expected in dispatched(tmp_path, step)


def test_the_condition_has_the_edits_of_the_grid_that_it_repeats(tmp_path):
    code = dispatched(tmp_path, launcher=LAUNCHER.replace("<<<grid", "<<<std::min(n / 256, 4096)"))
    assert (code.count("std::min<int64_t>("), code.count("std::min(")) == (3, 0)


def test_the_count_that_the_grid_is_made_from_is_widened_too(tmp_path):
    launcher = LAUNCHER.replace(
        "  Copy<<<grid", "  int work = k * m;\n  int blocks = (work + 31) / 32;\n  Copy<<<blocks"
    )
    code = dispatched(tmp_path, launcher=launcher.replace("dim3 grid", "int k, int m"))
    assert "int64_t work = static_cast<int64_t>(k) * m;" in code


def test_an_unsigned_factor_of_a_count_is_cast(tmp_path):
    kernel = KERNEL.replace("STEP", "out[i] = in[i * m];").replace("out)", "out, int m)")
    launcher = LAUNCHER.replace("x.data<float>()", "table").replace("());\n}", "(), list.size());\n}")
    (tmp_path / "a.cu").write_text(kernel + launcher)
    assert b"n * static_cast<int64_t>(list.size())" in fix([tmp_path], rules=RULES, dispatch=True).diff()


def test_a_loop_macro_is_written_out(tmp_path):
    macro = "#define LOOP(i, n) for (int i = (blockIdx.x * blockDim.x) + threadIdx.x; i < (n); "
    macro += "i += blockDim.x * gridDim.x)"
    kernel = "__global__ void Copy(int n, const float* in, float* out) { LOOP(k, n) out[k] = in[k]; }"
    (tmp_path / "a.cu").write_text(f"{macro}\n{kernel}\n{LAUNCHER}")
    for dispatch, type in ((True, "IndexT"), (False, "int64_t")):
        [(_, after)] = fix([tmp_path], rules=RULES, dispatch=dispatch).changes.values()
        assert macro in after.decode()
        assert (
            f"for ({type} k = static_cast<{type}>(blockIdx.x) * blockDim.x + threadIdx.x; k < n;"
            in after.decode()
        )


@pytest.mark.parametrize(("mask", "is_checked"), [("nullptr", False), ("places", True)])
def test_a_launch_that_gives_no_mask_is_never_made_to_fail_for_it(tmp_path, mask, is_checked):
    kernel = KERNEL.replace("STEP", "if (mask) mask[i] = i;").replace("out)", "out, int* mask)")
    (tmp_path / "a.cu").write_text(kernel + LAUNCHER.replace("());\n}", f"(), {mask});\n}}"))
    assert (b"overflow_error" in fix([tmp_path], rules=RULES, dispatch=True).diff()) == is_checked


DIVIDER = "struct Divider { __device__ unsigned Div(unsigned v) const { return v / by; } unsigned by; };\n"
DIVIDED = "Divider rows{8}; out[i] = in[rows.Div(i)];"


@pytest.mark.parametrize(
    ("macro", "check"),
    [
        ("PADDLE_ENFORCE_LE_INT_MAX(v, name)", 'PADDLE_ENFORCE_LE_INT_MAX(n, "the size for Div");'),
        (
            "PADDLE_ENFORCE_LE(a, b, ...)",
            "PADDLE_ENFORCE_LE(n, std::numeric_limits<int>::max(), common::errors::Inv",
        ),
        ("TORCH_CHECK(c, ...)", 'TORCH_CHECK(n <= std::numeric_limits<int>::max(), "A size exceeds'),
        ("UNRELATED(c)", "if (n > std::numeric_limits<int>::max()) throw std::overflow_error("),
    ],
)
def test_a_fast_divider_gets_the_projects_own_check(tmp_path, macro, check):
    assert check in dispatched(tmp_path, DIVIDED, f"#define {macro} (void)0\n{DIVIDER}")


def test_the_check_can_be_set(tmp_path):
    code = dispatched(tmp_path, DIVIDED, DIVIDER, opvet_toml='size-check = "MY_CHECK({} <= INT_MAX)"')
    assert "MY_CHECK(n <= INT_MAX); if (" in code
    with pytest.raises(OpvetError, match="size-check"):
        dispatched(tmp_path, opvet_toml='size-check = "MY_CHECK(size)"')


def test_no_check_is_added_where_nothing_needs_32_bits(tmp_path):
    assert "ENFORCE_LE(n" not in dispatched(tmp_path, before="#define PADDLE_ENFORCE_LE(a, b, ...) (void)0")


def test_a_library_call_is_checked_before_it_is_made(tmp_path):
    launcher = LAUNCHER.replace("  Copy", "  if (flag) { cublasSscal(handle, n); }\n  Copy")
    code = dispatched(tmp_path, before="#define TORCH_CHECK(c, ...) (void)0", launcher=launcher)
    assert re.search(
        r'\{ TORCH_CHECK\(n <= .*cublasSscal."\); cublasSscal\(handle, static_cast<int>\(n\)\);',
        code,
    )


def test_a_launch_with_no_braces_keeps_its_else(tmp_path):
    launcher = LAUNCHER.replace("  Copy", "  if (n > 0) Copy").replace(";\n}", ";\n  else Done();\n}")
    assert re.search(
        r"if \(n > 0\) \{ if \(.*\); \} \} else Done\(\);", dispatched(tmp_path, launcher=launcher)
    )


def test_a_helper_keeps_32_bits_for_a_kernel_that_is_not_dispatched(tmp_path):
    helper = "__device__ float Read(const float* p, int at) { return p[at]; }\n"
    helper += "__global__ void First(float* p) { p[1] = Read(p, 0); }"
    code = dispatched(tmp_path, "out[i] = Read(in, i);", helper)
    assert "Read<IndexT>(in, i)" in code
    assert "Read<int>(p, 0)" in code


def test_declarations_in_a_named_header_follow(tmp_path):
    header = "#pragma once\n__global__ void Copy(int n, const float* in, float* out);\n"
    assert "Copy<int64_t><<<" in dispatched(tmp_path, before='#include "copy.h"', copy_h=header)
    assert "template <typename IndexT>\n__global__ void Copy(IndexT n," in (tmp_path / "copy.h").read_text()


def test_a_header_that_is_not_named_stops_it(tmp_path):
    (tmp_path / "copy.h").write_text("__global__ void Copy(int n, const float* in, float* out);\n")
    (tmp_path / "copy.cu").write_text(
        '#include "copy.h"\n' + KERNEL.replace("STEP", "out[i] = in[i];") + LAUNCHER
    )
    patch = fix([tmp_path / "copy.cu"], rules=RULES, dispatch=True)
    assert not patch.changes
    assert "copy.h" in next(iter(patch.refused.values()))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"launcher": ""}, "no launch of `Copy`"),
        ({"launcher": LAUNCHER + "auto pointer = &Copy;"}, "pointed to"),
        ({"launcher": LAUNCHER.replace("<<<grid", "<<<grid.x++")}, "an effect"),
        ({"launcher": LAUNCHER.replace("<<<grid", "<<<NextGrid()")}, "an effect"),
        (
            {"launcher": LAUNCHER.replace("  Copy", "  if (small && Tiny(n)) return;\n  Copy")},
            "no size check",
        ),
        (
            {
                "step": "out[i] = in[static_cast<int>(in[i]) * n];",
                "launcher": LAUNCHER.replace(
                    "  Copy", "  auto in = x.data<float>();\n  [n, in, y, grid, block] { Copy"
                )
                .replace("n, x.data<float>()", "n, in")
                .replace("());\n}", "()); }();\n}"),
            },
            "not in scope",
        ),
        (
            {"other_cu": "__global__ void Copy(int n, const float* in, float* out);"},
            "also declared in other.cu",
        ),
        ({"step": "out[i] = sizeof(i);"}, "sizeof"),
        ({"step": "out[i] = Lookup(i * static_cast<int>(in[i]));"}, "no bound is known"),
        (
            {
                "step": "out[i] = in[static_cast<int>(in[i]) * n];",
                "launcher": LAUNCHER.replace("x.data<float>()", "table"),
            },
            "cannot tell how far",
        ),
        (
            {
                "step": "out[i] = in[static_cast<int>(in[i]) * n];",
                "launcher": LAUNCHER.replace("  Copy", "  Use(x.stride(0));\n  Copy"),
            },
            "cannot tell how far",
        ),
    ],
)
def test_a_kernel_that_cannot_be_dispatched_is_left_as_it_is(tmp_path, change, reason):
    assert reason in dispatched(tmp_path, **change)
    assert "int i = blockIdx.x" in (tmp_path / "copy.cu").read_text()


def test_line_ends_and_comments_survive(tmp_path):
    path = tmp_path / "my kernel.cu"
    text = (KERNEL.replace("STEP", "out[i] = in[i];") + LAUNCHER).replace("());\n}", "());  // NOTE\n}")
    path.write_bytes(b"\xef\xbb\xbf" + text.encode().replace(b"\n", b"\r\n").replace(b"NOTE", b"\xd6\xd0"))
    fix([path], rules=RULES, dispatch=True).write()
    after = path.read_bytes()
    assert after.startswith(b"\xef\xbb\xbf#include <")
    assert after.count(b"\n") == after.count(b"\r\n")
    assert after.count(b";  // \xd6\xd0\r\n") == 2


def test_the_command_counts_what_it_dispatched(opvet, tmp_path):
    shutil.copytree(FIXTURES / "dispatch", tmp_path / "kernels")
    assert opvet("audit", "kernels", "--dispatch").returncode == 2
    done = opvet("audit", "kernels", "--rule", "int32-*", "--fix", "--dispatch")
    assert (done.returncode, "in 3 files, 4 of them by dispatch." in done.stdout) == (0, True)


SIZES = st.fixed_dictionaries({name: st.integers(1, 9) for name in "abc"})
MONOMIALS = st.lists(st.sampled_from("abc"), max_size=3).map(lambda names: tuple(sorted(names)))
POLYNOMIALS = st.dictionaries(MONOMIALS, st.integers(-3, 5), max_size=4).map(Polynomial.of)


def value_of(polynomial, sizes):
    return sum(times * prod(sizes[name] for name in factors) for factors, times in polynomial.terms)


@given(POLYNOMIALS, POLYNOMIALS, SIZES)
def test_polynomials_are_bounds(left, right, sizes):
    one, other = value_of(left, sizes), value_of(right, sizes)
    assert (value_of(left + right, sizes), value_of(left * right, sizes)) == (one + other, one * other)
    assert value_of(left | right, sizes) >= max(one, other)
    if left.rounded_up.is_within(right.rounded_up):
        assert one <= value_of(right.rounded_up, sizes)


@given(MONOMIALS, MONOMIALS, st.integers(-2, 2), SIZES)
def test_a_quotient_is_bounded(factors, by, less, sizes):
    top, divisor = Polynomial.of({factors: 4}) - less, Polynomial.of({by: 2})
    assert value_of(top, sizes) // value_of(divisor, sizes) <= value_of(top.quotient(divisor), sizes)
    if by and less > 0 and not Counter(by) - Counter(factors):
        assert top.quotient(divisor) != top
