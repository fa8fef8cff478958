"""Fixes, sifted by a real compiler."""

import json
import shutil
import venv

import pytest
from registry.trees import write

from opvet import OpvetError
from opvet.audit.fixes.verify import HEADER_SOURCES, Sifted, Verifier
from opvet.source.patch import Edit
from opvet.source.tree import SourceTree

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


class Build:
    """A tree with a compile_commands.json for its sources."""

    def __init__(self, top, files, commands=None):
        self.top, self.steps = write(top, files), []
        sources = [name for name in files if name.endswith((".cc", ".cu"))]
        commands = commands or [["nvcc" if name.endswith(".cu") else "g++", "-c", name] for name in sources]
        entries = [{"directory": str(top), "file": words[-1], "arguments": words} for words in commands]
        write(top, {"build/compile_commands.json": json.dumps(entries)})

    def sift(self, *fixes, base=None, **options):
        """Each fix maps names to the text to replace, and what replaces it."""
        overlay = {str(self.top / name): text.encode() for name, text in (base or {}).items()}
        tree = SourceTree(self.top, overlay=overlay)

        def edit(name, old, new):
            start = tree.content(path := str(self.top / name)).index(old.encode())
            return Edit(path, start, start + len(old), new.encode())

        edits = [tuple(edit(name, *change) for name, change in fix.items()) for fix in fixes]
        verifier = Verifier(self.top, [], progress=self.steps.append, **options)
        sifted = verifier.sift(tree, overlay, edits)
        return Sifted(sifted.dropped, {tree.relative(path): why for path, why in sifted.unverified.items()})


@pytest.fixture
def top(tmp_path):
    return tmp_path / "my project"


CLEAN = Sifted({}, {})
MANY = "".join(f"int v{n};\n" for n in range(32))
WIDENED = [{"a.cc": (f"int v{n};", f"long\n v{n};")} for n in range(32)]


def test_good_fixes_take_one_compilation_before_and_one_after(top):
    build = Build(top, {"a.cc": MANY, "untouched.cc": ""})
    assert build.sift(*WIDENED) == CLEAN
    assert len(build.steps) == 2
    assert (top / "a.cc").read_text() == MANY


def test_a_culprit_is_found_by_its_line(top):
    build = Build(top, {"a.cc": MANY})
    sifted = build.sift(*WIDENED[:20], {"a.cc": ("int v20;", "int65_t v20;")}, *WIDENED[21:])
    assert (list(sifted.dropped), sifted.unverified) == ([20], {})
    assert sifted.dropped[20].startswith(f"{top}/a.cc:41:1: error: 'int65_t' does not name a type")
    assert len(build.steps) == 5


def test_culprits_that_break_other_lines_are_found_by_bisection(top):
    build = Build(top, {"a.cc": MANY + "int *p = &v3, *q = &v30;\n"})
    assert list(build.sift(*WIDENED).dropped) == [3, 30]
    assert len(build.steps) <= 20


def test_of_two_fixes_that_compile_only_apart_one_is_dropped(top):
    build = Build(top, {"a.cc": "int a;\nint b;\n"})
    assert len(build.sift({"a.cc": ("int a", "int c")}, {"a.cc": ("int b", "int c")}).dropped) == 1


def test_a_fix_over_several_files_goes_whole(top):
    files = {"x.h": "void f(int);\nvoid g(int);\n", "a.cc": '#include "x.h"\nvoid (*p)(int) = f;\nint k;\n'}
    build = Build(top, {**files, "b.cc": '#include "x.h"\nint m;\n', "c.cc": "#error\nint n;"})
    shared = {"a.cc": ("int k", "long k")}
    broken = {"x.h": ("f(int", "f(long"), "b.cc": ("int m", "long m"), "c.cc": ("int n", "long n"), **shared}
    sifted = build.sift(broken, {"x.h": ("g(int", "g(long"), **shared})
    assert (list(sifted.dropped), sifted.unverified) == ([0], {})


def test_fixes_are_compiled_on_top_of_those_accepted(top):
    build = Build(top, {"x.h": "", "a.cc": '#include "x.h"\nint n;\n'})
    fix = {"a.cc": ("int n", "Index n")}
    assert build.sift(fix, base={"x.h": "using Index = long;"}) == CLEAN
    assert list(build.sift(fix).dropped) == [0]


def test_what_did_not_compile_or_has_no_command_is_kept_and_unverified(top):
    files = {"mended.cc": "Index n;", "broken.cc": "#include <absent.h>\nint n;", "stray.cpp": "int n;"}
    sifted = Build(top, files).sift(
        {"mended.cc": ("Index", "long")}, {"broken.cc": ("int n", "?")}, {"stray.cpp": ("int", "?")}
    )
    assert sifted.dropped == {}
    assert sifted.unverified["mended.cc"].startswith("it did not compile before the fixes")
    assert "absent.h is missing" in sifted.unverified["broken.cc"]
    assert sifted.unverified["stray.cpp"] == "it has no compile command"


TEMPLATE = "#pragma once\ntemplate <class T> long f(T x) {\n  return x;\n}\n"
GOOD, BAD = {"x.h": ("return x", "return long(x)")}, {"x.h": ("return x", "return x.size()")}
IDLE = {f"idle{n}.cc": '#include "x.h"\n' for n in range(3 * HEADER_SOURCES)}


def test_a_header_is_compiled_through_the_sources_that_use_it(top):
    user = {"y.h": '#include "x.h"\ntemplate <class T> long g(T x) { return f(x); }\n'}
    build = Build(top, {"x.h": TEMPLATE, **IDLE, **user, "z.cc": '#include "y.h"\nlong n = g(1);\n'})
    assert build.sift(GOOD) == CLEAN
    assert len(build.steps) == 2 * HEADER_SOURCES
    assert "'size'" in build.sift(BAD).dropped[0]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("", "no source that has a compile command includes it"),
        ('#include "x.h"\n', "none of the sources that were compiled uses f"),
        ('#if 0\n#include "x.h"\n#endif\n', "do not read it in this build"),
        ('#include "x.h"\nlong n = f(1) + ?;\n', "a.cc, which includes it, did not compile before"),
    ],
)
def test_a_header_that_nothing_instantiates_is_unverified(top, source, reason):
    commands = [["g++", "-c", "a.cc"], ["g++", "-x", "c++", "-c", "x.h"]]
    sifted = Build(top, {"x.h": TEMPLATE, "a.cc": source}, commands).sift(BAD)
    assert (sifted.dropped, reason in sifted.unverified["x.h"]) == ({}, True)


ARMS = "#define SAME(x) x\r\nSAME(\r\n#ifdef GPU // c\r\nint a;\r\n#else\r\nint b;\r\n#endif\r\n)\r\nint c;"


def test_lines_that_the_build_skips_are_unverified(top):
    build = Build(top, {"a.cc": ARMS})
    assert build.sift({"a.cc": ("int b", "long b")}, {"a.cc": ("int c", "long c")}) == CLEAN
    skipped = {"a.cc": "this build skips the changed lines under `#ifdef GPU`, at line 3"}
    assert build.sift({"a.cc": ("int a", "?")}, {"a.cc": ("int b", "long b")}) == Sifted({}, skipped)
    assert build.sift({"a.cc": ("int a;\r\n", "")}) == Sifted({}, skipped)
    assert list(build.sift({"a.cc": ("int a", "?")}, flags=["-DGPU"]).dropped) == [0]


def test_every_command_for_a_file_counts(top):
    build = Build(top, {"a.cc": ARMS}, [["g++", "-c", "a.cc"], ["g++", "-DGPU", "-c", "a.cc"]])
    assert build.sift({"a.cc": ("int a", "long a")}, {"a.cc": ("int b", "long b")}) == CLEAN
    assert list(build.sift({"a.cc": ("int a", "?")}, {"a.cc": ("int b", "long b")}).dropped) == [0]


@needs_nvcc
def test_nvcc_reads_the_arms_of_both_device_and_host(top):
    source = "__host__ __device__ void f() {\n#ifdef __CUDA_ARCH__\nint a;\n#else\nint b;\n#endif\n}\n"
    fixes = [{"a.cu": (f"int {name};", f"long {name};")} for name in "ab"]
    assert Build(top, {"a.cu": source}).sift(*fixes) == CLEAN


def test_a_missing_compiler_is_an_error_only_if_nothing_compiles(top):
    commands = [["g++", "-c", "a.cc"], ["/nowhere/nvcc", "-c", "b.cu"]]
    build = Build(top, {"a.cc": "int a;", "b.cu": "int b;"}, commands)
    cuda = {"b.cu": ("int", "long")}
    with pytest.raises(OpvetError, match="install the CUDA toolkit"):
        build.sift(cuda)
    [(name, reason)] = build.sift(cuda, {"a.cc": ("int", "long")}).unverified.items()
    assert (name, "install the CUDA toolkit" in reason) == ("b.cu", True)


KERNEL = """#include "paddle/phi/core/kernel_registry.h"
namespace phi {
template <typename T, typename Context>
void ToyKernel(const Context& context, const DenseTensor& x, DenseTensor* out) {
  int n = x.numel();
  context.template Alloc<T>(out)[n - 1] = std::fmod(x.data<T>()[0], T(2));
}
}
PD_REGISTER_KERNEL(toy, CPU, ALL_LAYOUT, phi::ToyKernel, float) {}
"""


def test_without_a_database_a_kernel_is_compiled_against_this_pythons_paddle(top):
    build = Build(top, {"toy.cc": KERNEL})
    shutil.rmtree(top / "build")
    dtype = {"toy.cc": ("float)", "float, phi::dtype::complex<float>)")}
    sifted = build.sift({"toy.cc": ("int n", "int64_t n")}, dtype)
    assert (list(sifted.dropped), sifted.unverified) == ([1], {})
    assert f"{top}/toy.cc:6:" in sifted.dropped[1]


def test_with_nothing_to_compile_against_it_says_what_to_give(tmp_path, monkeypatch):
    with pytest.raises(OpvetError, match="not both"):
        Verifier(tmp_path, [], python="python3", compile_commands=tmp_path)
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setattr("sys.executable", str(tmp_path / "bare/bin/python"))
    with pytest.raises(OpvetError, match="give --compile-commands FILE, or --python EXE"):
        Verifier(tmp_path, [])
