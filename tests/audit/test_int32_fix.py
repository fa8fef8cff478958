import os
import shutil
import subprocess
import sys

import pytest
from audit.marks import FIXTURES

from opvet import OpvetError
from opvet.audit import audit, fix

RULES = ["int32-*"]
needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


@pytest.fixture
def programs(tmp_path):
    return shutil.copytree(FIXTURES / "runnable", tmp_path / "programs")


def run_sanitized(source):
    program = source.with_suffix("")
    flags = ["-fsanitize=undefined", "-fno-sanitize-recover=all", "-Werror=format", "-Werror=narrowing"]
    subprocess.run(["g++", "-std=c++17", *flags, source, "-o", program], check=True)
    done = subprocess.run([program], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("3 GB of address space cannot be reserved")
    return done


@needs_gxx
@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("pool_last_window.cc", f"100% of 4 taps, best at {46352**2 - 1}"),
        ("pool_thread_count.cc", str(2 * (9 * 64 - 1))),
        ("pool_plane_offset.cc", f"5 of {3 * 2**30}"),
    ],
)
def test_overflows_before_the_fix_and_is_right_after(programs, name, output):
    assert "signed integer overflow" in run_sanitized(programs / name).stderr
    fix([programs / name], rules=RULES).write()
    after = run_sanitized(programs / name)
    assert (after.returncode, after.stderr, after.stdout.strip()) == (0, "", output)
    assert not audit([programs / name], rules=RULES).findings


@needs_nvcc
def test_fixed_cuda_compiles_and_on_a_gpu_is_right(programs):
    fix([programs / "pool.cu"], rules=RULES).write()
    assert "CUDA_KERNEL_LOOP_TYPE(i, numel, int64_t)" in (programs / "pool.cu").read_text()
    assert not audit([programs / "pool.cu"], rules=RULES).findings
    subprocess.run(["nvcc", "-Werror", "all-warnings", "pool.cu", "-o", "pool"], cwd=programs, check=True)
    done = subprocess.run([programs / "pool"], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("it compiles; there is no GPU with 5 GB free to run it on")
    assert (done.returncode, done.stdout.strip()) == (0, f"last {46352**2 - 1}")


@pytest.mark.parametrize("folder", ["int32", "runnable"])
def test_fixing_twice_changes_nothing_more(tmp_path, folder):
    copy = shutil.copytree(FIXTURES / folder, tmp_path / folder)
    first = fix([copy], rules=RULES)
    first.write()
    assert first.changes
    assert not fix([copy], rules=RULES).changes
    left = audit([copy], rules=RULES).findings
    assert len(left) == first.left
    assert all(finding.details["fix"].startswith("by hand") for finding in left)


def fixed(tmp_path, body, before=""):
    """The function's body after the fix, or the reason why there is none."""
    path = tmp_path / "kernel.cu"
    head = f"{before}\nvoid f(const DenseTensor& x, int k, float scale, int64_t big) {{ "
    path.write_text(f"{head}{body} }}")
    reasons = [finding.details.get("fix") for finding in audit([path], rules=RULES, cache=False).findings]
    fix([path], rules=RULES, cache=False).write()
    return next(filter(None, reasons), None) or path.read_text().partition("big) { ")[2][:-2]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("int m = n; int lane = n % 32;", "int64_t m = n; int lane = n % 32;"),
        ("int t = std::min(n, 512);", "int t = std::min<int64_t>(n, 512);"),
        ("int t = std::min<int>(n, 512);", "int t = std::min<int64_t>(n, 512);"),
        ("auto m = n + 1; int t = min(m, 8);", "auto m = n + 1; int t = min(m, static_cast<int64_t>(8));"),
        ("float t = std::max(n * scale, 1.0f);", "float t = std::max(n * scale, 1.0f);"),
        ("for (auto i = 0; i < n; ++i) {}", "for (int64_t i = 0; i < n; ++i) {}"),
        ('printf("%d %5d", k, n);', 'printf("%d %5lld", k, static_cast<long long>(n));'),
        (
            'PADDLE_ENFORCE_GT(n, 0, errors::Invalid("%d", n));',
            'PADDLE_ENFORCE_GT(n, 0, errors::Invalid("%d", n));',
        ),
        ("{ int n = k; int t = std::min(n, 2); }", "{ int n = k; int t = std::min(n, 2); }"),
        ("out.Resize({n, 2});", "out.Resize({n, 2});"),
        ("int a = 1, b = n, *c = &a;", "int a = 1;\nint64_t b = n;\nint *c = &a;"),
        ("dim3 grid{n / 256};", "dim3 grid{static_cast<int>(n / 256)};"),
        ("int m = n * 0.9;", "int64_t m = n * 0.9;"),
        (
            "float f = std::ceil(n * scale); int m = (int)f;",
            "float f = std::ceil(n * scale); int64_t m = (int64_t)f;",
        ),
        ("int m = std::sqrt(n);", "int m = std::sqrt(n);"),
        ("unsigned m = n;", "uint64_t m = n;"),
        ("int m = static_cast<int>(n);", "int64_t m = n;"),
        ("int m = threadIdx.x - 1; m += n;", "int64_t m = static_cast<int64_t>(threadIdx.x) - 1; m += n;"),
        ("int m = p.a * p.b; m += n;", "int64_t m = int64_t{1} * p.a * p.b; m += n;"),
        ("float share = scale / n; Use(share);", "float share = scale / n; Use(share);"),
        ('LOG(INFO) << "n: " << n;', 'LOG(INFO) << "n: " << n;'),
    ],
)
def test_what_follows_a_widened_variable(tmp_path, rest, expected):
    assert fixed(tmp_path, f"int n = x.numel(); {rest}") == f"int64_t n = x.numel(); {expected}"


@pytest.mark.parametrize(
    ("before", "body", "reason"),
    [
        ("", "int n = x.numel(); Read(&n);", "the address of `n` is taken"),
        ("void Bump(int& v);", "int n = x.numel(); Bump(n);", "reference"),
        ("", "int n = x.numel(); const int& m = n;", "reference"),
        ("", "int n = x.numel(); std::vector<int> v{n};", "braced list"),
        ("", "int n = x.numel(); std::swap(n, k);", "`std::swap`"),
        ("", "int n = x.numel(); Use(sizeof(n));", "`sizeof`"),
        ("", "int n = x.numel(); decltype(n) m = 1;", "`sizeof`"),
        ("", 'int n = x.numel(); op.SetAttr("count", n);', "`SetAttr`"),
        ("", 'int n = x.numel(); archive << "n" << n;', "`archive`"),
        ("", "int n = x.numel(); std::cin >> n;", "`std::cin`"),
        ("", "int n = x.numel(); std::cout << std::hex << n - 9;", "another base"),
        ("struct V {};", "V v; int n = x.numel(); Use(v * n);", "an operator of `v`"),
        ("", "int n = x.numel(); Use(static_cast<half>(n));", "`half`"),
        ("#define AT(t) &Run_##t\nvoid Run_int(int n) {}", "Run_int(x.numel());", "put the name"),
        ("", "int n = x.numel(); int* mask = Get(); mask[0] = n;", "`mask[0]`, which has 32 bits"),
        ("", "int n = x.numel(); auto lo = 0, hi = n;", "`auto`"),
        ("", "int n = x.numel(); auto get = [&] { return n; };", "deduced"),
        ("", "int n = x.numel(); (n > k ? n : k) -= 1;", "assigned to"),
        ("", "uint32_t n = x.numel(); bool in = n - 7 < 16u;", "wrap around zero"),
        ("", "int n = x.numel(); bool in = n - 7 < threadIdx.x;", "may be unsigned"),
        ("", "int n = x.numel(); int h = n * 1103515245 + 12345;", "hash"),
        ("", "int n = x.numel(); int bits = n ^ k;", "bits"),
        ("void Put(int v) {}\nvoid Put(float v) {}", "int n = x.numel(); Put(n);", "overloads"),
        (
            "template <class T> void Put(T v) { Use(sizeof v); }",
            "int n = x.numel(); Put(n);",
            "template argument",
        ),
        ("struct H { int numel; };", "H h; h.numel = x.numel(); Write(&h);", "layout"),
        ('extern "C" {\nvoid G(int n) {}\n}', "G(x.numel());", "fixed elsewhere"),
        (
            "struct B { void G(int n) {} };\nstruct D : B {\nvoid G(int n) {}\n};",
            "D d; d.G(x.numel());",
            "another class",
        ),
        ("#define SHOW(v) Print(#v, v)", "int n = x.numel(); SHOW(std::min(n, 2));", "macro"),
        ("", "int n = x.numel(); cublasSscal(handle, n);", "`cublasSscal`"),
        ("", "for (int i = 0, *p = nullptr; i < x.numel(); ++i) {}", "together with a pointer"),
        ("", 'int n = x.numel(); printf("%*d", k, n);', "format"),
        ("#define COUNT(t) int n = t.numel()", "COUNT(x);", "macro"),
        ("void Other(int n);", "Other(x.numel());", "defined in another file"),
        ("template <class I> void G(I n) {}", "G<int>(x.numel());", "template argument"),
        ("void G(int n) {}\nauto pointer = &G;", "G(x.numel());", "pointed to"),
        ("struct A { virtual void G(int n) {} };", "A a; a.G(x.numel());", "signature"),
        ("", "int n = x.numel(); int ) ( broken;", "not parsed"),
    ],
)
def test_an_unsafe_fix_is_refused_with_its_reason(tmp_path, before, body, reason):
    assert reason in fixed(tmp_path, body, before)
    assert body in (tmp_path / "kernel.cu").read_text()


SCALE = "void Scale(int n) {}\nvoid f(const DenseTensor& x) { Scale(x.numel()); }\n"


@pytest.mark.parametrize(
    ("own", "other", "is_fixed"),
    [
        ("", "void Scale(int n);", False),
        ("", "void g() { extern void Scale(int); Scale(1); }", False),
        ("", '#include "own.cc"\nvoid g() { Scale(1); }', False),
        ("", "auto Scale(int) noexcept -> void;", False),
        ("", "DECLARE(Scale);\nvoid g() { Scale(1); }", False),
        ("static ", "void Scale(int n);", True),
        ("", "void Scale(int n, int m);", True),
        ("", "static void Scale(int n) {}\nvoid g() { Scale(1); }", True),
    ],
)
def test_a_function_that_another_file_may_use_is_not_changed(tmp_path, own, other, is_fixed):
    (tmp_path / ".git").mkdir()
    (tmp_path / "own.cc").write_text(own + SCALE)
    (tmp_path / "other.cc").write_text(other)
    [finding] = audit([tmp_path / "own.cc"], rules=RULES).findings
    assert ("other.cc" not in finding.details.get("fix", "")) == is_fixed
    assert bool(fix([tmp_path / "own.cc"], rules=RULES).changes) == is_fixed


def test_a_new_declaration_is_seen_by_a_cached_audit(tmp_path):
    (tmp_path / "own.cc").write_text(SCALE)
    assert audit([tmp_path], rules=RULES).summary["fixable"] == 1
    (tmp_path / "other.cc").write_text("void Scale(int n);")
    assert audit([tmp_path], rules=RULES).summary["fixable"] == 0


def test_a_parameter_with_no_name_is_widened(tmp_path):
    assert fixed(tmp_path, "int n = x.numel(); Skip(n);", "void Skip(int) {}").startswith("int64_t n")


def test_a_product_that_is_built_up_through_a_pointer_is_widened(tmp_path):
    helper = "void Count(const DDim& d, int* all) { for (int i = 0; i < d.size(); ++i) *all *= d[i]; }"
    assert fixed(tmp_path, "int all = 1; Count(x.dims(), &all);", helper).startswith("int64_t all = 1;")


def test_a_result_parameter_follows_with_all_its_callers(tmp_path):
    helper = "void Halve(int* v) { *v /= 2; }\nvoid g() { int other = 8; Halve(&other); }"
    assert fixed(tmp_path, "int n = x.numel(); Halve(&n);", helper).startswith("int64_t n")
    assert "Halve(int64_t* v) { *v /= 2; }\nvoid g() { int64_t other" in (tmp_path / "kernel.cu").read_text()


def test_a_fix_that_would_bring_a_finding_is_not_made(opvet, tmp_path):
    code = "void f(const DenseTensor& x, const DenseTensor& y) {\n  int n = x.numel();\n  K<<<n, 1>>>();\n"
    (tmp_path / "a.cu").write_text(code + "  int m = y.numel();\n}")
    done = opvet("audit", ".", "--rule", "int32-*", "--fix")
    assert "by hand, because its fix would bring a new finding, int32-launch" in done.stdout
    assert "can be fixed" not in done.stdout
    assert (tmp_path / "a.cu").read_text().endswith(code + "  int64_t m = y.numel();\n}")


def test_a_file_that_was_not_named_is_never_changed(tmp_path):
    copy = shutil.copytree(FIXTURES / "int32" / "across", tmp_path / "across")
    assert list(fix([copy / "launch.cu"], rules=RULES).changes) == [copy / "launch.cu"]
    [finding, *_] = audit([copy / "launch.cu"], rules=RULES).findings
    assert "audit kernel.cuh too" in finding.details["fix"]


def test_the_header_for_int64_is_added_where_nothing_brings_it(tmp_path):
    path = tmp_path / "alone.cu"
    kernel = b"__global__ void f(float* p, int cols) { p[%s * cols] = 0; }\r\n"
    path.write_bytes(b"\xef\xbb\xbf" + kernel % b"blockIdx.x")
    fix([path], rules=RULES).write()
    assert (
        path.read_bytes()
        == b"\xef\xbb\xbf#include <stdint.h>\r\n" + kernel % b"static_cast<int64_t>(blockIdx.x)"
    )


ODD = b"\xef\xbb\xbf// \xd6\xd0\xce\xc4\x81\\\r\nint64_t g();\r\n"
ODD += b"void f(const Tensor& x) {\r\n\t%s  n = x.numel(); /* \xff */\r\n}"


@pytest.fixture
def odd_file(tmp_path):
    path = tmp_path / "my kernels" / "\u6c60 a.cu"
    path.parent.mkdir()
    path.write_bytes(ODD % b"int")
    path.chmod(0o640)
    return path


def test_diff_applies_with_git_and_changes_only_the_type(opvet, odd_file, tmp_path):
    before = odd_file.read_bytes()
    done = opvet("audit", ".", "--rule", "int32-*", "--diff", encoding="latin-1")
    assert (done.returncode, done.stderr) == (1, "Would fix 1 finding in 1 file.\n")
    assert odd_file.read_bytes() == before
    command = [sys.executable, "-m", "opvet", "audit", ".", "--rule", "int32-*", "--diff", "--exit-zero"]
    patch = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True)
    assert odd_file.read_bytes() == before.replace(b"\tint ", b"\tint64_t ")


def test_fix_writes_keeps_the_mode_and_exits_clean(opvet, odd_file):
    before = odd_file.read_bytes()
    done = opvet("audit", ".", "--rule", "int32-*", "--fix")
    assert (done.returncode, "Fixed 1 finding in 1 file." in done.stdout) == (0, True)
    assert odd_file.read_bytes() == before.replace(b"\tint ", b"\tint64_t ")
    assert odd_file.stat().st_mode & 0o777 == 0o640
    assert list(odd_file.parent.iterdir()) == [odd_file]


def test_a_file_edited_meanwhile_is_not_overwritten(odd_file):
    patch = fix([odd_file], rules=RULES)
    odd_file.write_text("// mine")
    with pytest.raises(OpvetError, match="changed during the audit"):
        patch.write()
    assert odd_file.read_text() == "// mine"


def test_a_failed_write_puts_the_other_files_back(programs, monkeypatch):
    patch = fix([programs], rules=RULES)
    last, replace = list(patch.changes)[-1], os.replace

    def fail_on_last(source, target):
        if os.fspath(target) == str(last.resolve()):
            raise OSError("No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_on_last)
    with pytest.raises(OSError, match="No space"):
        patch.write()
    assert all(path.read_bytes() == before for path, (before, _) in patch.changes.items())
