"""`prune --verify --python` on sources that need none of Paddle's headers, and so compile at once."""

import shlex
import subprocess
import sys

import pytest
from registry.trees import declare, define, kernel, register, write

from opvet import OpvetError
from opvet.prune import KeepList, KeptKernel, prune

# Like Paddle's, this registration instantiates its function.
PRELUDE = """\
#define FOR(f, T) template void f<T, CPUContext>(const CPUContext&);
#define FOR_TWO(f, T, U, ...) FOR(f, T) FOR(f, U)
#define FOR_ONE(f, T) FOR(f, T)
#define PICK(a, b, macro, ...) macro
#define PD_REGISTER_KERNEL(n, b, l, f, ...) PICK(__VA_ARGS__, FOR_TWO, FOR_ONE)(f, __VA_ARGS__) void n()
struct CPUContext {};
"""
HEAD = '#include "prelude.h"\n'


@pytest.fixture
def verify(tmp_path):
    """The planner cannot see a call of CALLEE, which only the command defines."""

    def run(files, callee="", flags=(), **options):
        sources = {name: HEAD + text if name.endswith(".cc") else text for name, text in files.items()}
        tree = write(tmp_path / "my src", sources | {"prelude.h": PRELUDE + declare("b_grad") + declare("b")})
        flags = [f"-DCALLEE={callee}", *flags]
        return prune(tree, python=sys.executable, compiler_flags=flags, **options).verification

    return run


def test_the_caller_is_named_among_the_kernels_of_its_file(verify):
    helper = "template <class T> [[gnu::noinline]] static void Help(const CPUContext& c) { CALLEE<T>(c); }\n"
    files = {"a.cc": helper + kernel("a", "Help<T>(c);") + kernel("other"), "b.cc": kernel("b_grad")}
    assert verify(files, "phi::BGradKernel").problems == (
        "a (a.cc) needs the kernel b_grad (b.cc), which pruning removed: phi::BGradKernel<float, CPUContext>",
    )


def test_a_call_that_the_planner_sees_keeps_its_callee_and_passes(verify):
    files = {"a.cc": kernel("a", "BGradKernel<T>(c);"), "b.cc": kernel("b_grad"), "c.cc": kernel("c_grad")}
    result = verify(
        files | {"gpu.cc": kernel("g", "not C++", backend="GPU"), "k.cu": kernel("k", backend="GPU")}
    )
    assert (result.problems, result.build.compiled) == ((), ("a.cc", "b.cc"))
    assert result.unchecked == (
        "2 sources for another backend, vendored or not in C++, such as gpu.cc",
        "no model was run; give --model for that",
    )


def test_a_kernel_whose_twin_stays_in_a_source_that_does_not_compile_is_not_blamed(verify):
    twin = register("b_grad").replace("b_grad", "twin")
    files = {"a.cc": kernel("a", "CALLEE<T>(c);"), "b.cc": "not C++;\n" + kernel("b_grad") + twin}
    result = verify(files, "BGradKernel")
    assert result.passed
    assert any(
        "needs the kept kernel twin (b.cc), which was not compiled" in line for line in result.unchecked
    )


def test_a_lost_dtype_is_named(verify):
    files = {"a.cc": kernel("a", "CALLEE<double>(c);"), "b.cc": kernel("b", dtypes="float, double")}
    [problem] = verify(files, "BKernel", dtypes=["float32"]).problems
    assert "a (a.cc) needs the kernel b (b.cc), from which pruning took float64" in problem


@pytest.mark.parametrize(
    "helper",
    [
        {"b.cc": "int Shared(int x) { return x; }\n" + kernel("b_grad"), "s.h": "int Shared(int);"},
        {
            "b.cc": '#include "impl.h"\n' + kernel("b_grad", "static auto* volatile kept = &Shared<int>;"),
            "impl.h": "template <class T> T Shared(T x) { return x; }",
            "s.h": "template <class T> T Shared(T x);",
        },
    ],
)
def test_lost_code_that_is_no_kernel(verify, helper):
    [problem] = verify({"a.cc": '#include "s.h"\n' + kernel("a", "CALLEE(1);")} | helper, "Shared").problems
    assert problem.startswith("a (a.cc) needs code that pruning removed from b.cc: Shared")


def test_another_librarys_function_is_no_failure(verify):
    result = verify({"a.cc": "int Vendor();\n" + kernel("a", "Vendor();"), "b.cc": kernel("b_grad")})
    assert result.passed
    assert (
        "a (a.cc) needs code that neither the compiled sources nor the wheel define: Vendor"
        in result.unchecked
    )


def test_the_compilers_flags_reach_the_link(verify, tmp_path):
    command = ["g++", "-shared", "-xc++", "-", "-o", tmp_path / "libvendor.so"]
    subprocess.run(command, input=b"int Vendor() { return 1; }", check=True)
    source = 'extern "C" void Py_Finalize();\nint Vendor();\n' + kernel("a", "Vendor(); Py_Finalize();")
    result = verify({"a.cc": source}, flags=["-L..", "-lvendor"])
    assert result.unchecked == ("no model was run; give --model for that",)


def test_a_helper_that_is_named_like_a_kernel_and_does_not_compile_is_no_failure(verify):
    assert verify({"a.cc": kernel("a", "BKernel<T>(c);"), "b.cc": "not C++;\n" + define("b")}).passed


def test_code_that_may_have_been_removed_is_not_called_safe(verify):
    definer = "int Shared() { return not_declared; }\n" + kernel("b_grad")
    result = verify({"a.cc": "int Shared();\n" + kernel("a", "CALLEE();"), "b.cc": definer}, "Shared")
    assert result.checked[-1].endswith("none needs a kernel that was removed")
    assert "a (a.cc) needs code that may have been in b.cc: Shared" in result.unchecked


def test_what_an_earlier_write_removed_is_missed(verify, tmp_path):
    files = {
        "a.cc": HEAD + "int Shared();\n" + kernel("a", "CALLEE();") + kernel("other"),
        "b.cc": HEAD + "int Shared() { return 1; }\n" + kernel("b_grad"),
    }
    prune(write(tmp_path / "my src", files), write=True)
    result = verify({}, "Shared", keep=KeepList((KeptKernel("a"),)))
    assert result.problems == ("a (a.cc) needs code that pruning removed from b.cc: Shared",)
    assert result.build.compiled == ("a.cc",)


def test_a_changed_file_is_pruned_however_it_is_included(verify):
    files = {"a.cc": '#define PART "b.inc"\n#include PART\n', "b.inc": kernel("b_grad")}
    [problem] = verify(files | {"c.cc": kernel("c", "CALLEE<T>(c);")}, "BGradKernel").problems
    assert problem.startswith("c (c.cc) needs the kernel b_grad (b.inc), which pruning removed")


def test_a_kernel_that_was_cut_by_hand_is_missed(verify):
    [problem] = verify({"a.cc": kernel("a", "BKernel<T>(c);"), "b.cc": define("b")}).problems
    assert problem.startswith("a (a.cc) needs a kernel that the tree does not register: phi::BKernel")


def test_a_caller_in_a_linked_folder_is_compiled_too(verify, tmp_path):
    write(
        tmp_path,
        {"elsewhere/run.cc": HEAD + "void Run() { CALLEE<float>(CPUContext()); }", "my src/.keep": ""},
    )
    (tmp_path / "my src/linked").symlink_to(tmp_path / "elsewhere")
    [problem] = verify({"b.cc": kernel("b_grad")}, "phi::BGradKernel").problems
    assert problem.startswith("linked/run.cc needs the kernel b_grad")


def test_a_source_that_never_compiled_is_unverified(verify):
    broken = '#include "absent.h"\n' + kernel("b") + kernel("b_grad")
    result = verify({"a.cc": kernel("a"), "b.cc": broken, "c.cc": '#include "absent.h"\n'}, write=True)
    assert result.passed
    assert list(result.build.not_compiled) == ["b.cc", "c.cc"]
    assert result.unchecked[0].startswith(
        "2 sources did not compile before pruning either (absent.h is missing"
    )
    assert result.unchecked[0].endswith(": b.cc, c.cc")


@pytest.mark.parametrize("is_written", [False, True])
def test_a_source_that_pruning_breaks_fails(verify, tmp_path, is_written):
    source = HEAD + kernel("b") + kernel("b_grad") + "void Use() { b_grad(); }\n"
    tree = write(tmp_path / "my src", {"b.cc": source})
    prune(tree, write=is_written)
    [problem] = verify({}).problems
    assert problem.startswith("b.cc no longer compiles: b.cc:")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("not C++\n" + kernel("a"), "did not compile before"),
        (register("a", "GPU"), "keeps no C\\+\\+ source"),
    ],
)
def test_compiling_nothing_is_no_pass(verify, source, message):
    with pytest.raises(OpvetError, match=f"(?s)nothing was compiled.*{message}"):
        verify({"a.cc": source})


def test_an_interrupted_build_goes_on_from_where_it_was(verify, tmp_path, monkeypatch):
    log, wrapper = tmp_path / "log", tmp_path / "cxx"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\nexec g++ "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", str(wrapper))
    files = {"a.cc": kernel("a") + kernel("a_grad"), "b.cc": kernel("b")}

    def stop(step):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verify(files, jobs=1, progress=stop)
    log.unlink()
    monkeypatch.chdir(tmp_path)
    assert verify(files).passed
    assert not [line for line in log.read_text().splitlines() if "/a.cc -c " in line]
    assert "/a.cc -w -M " in log.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "x=1"], "need --model"),
        (["--params", "k.cc"], "once for each model"),
        (["--include-dir", "."], "need --python or --compile-commands"),
        (["--model", "k.cc"], "not a saved inference model"),
        (["--python", "no-such-python"], "is not a program"),
    ],
)
def test_bad_options_are_refused(opvet, tmp_path, arguments, message):
    done = opvet("prune", write(tmp_path, {"k.cc": register("a_grad")}), "--verify", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True)
