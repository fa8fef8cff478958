"""The compiler, with the real g++, nvcc and Paddle wheel."""

import ctypes
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from registry.trees import write

from opvet import OpvetError
from opvet.target.command import CompileCommand, invocation_of
from opvet.target.compiler import Compiler, MissingCompiler
from opvet.target.database import CompileDatabase
from opvet.target.interpreter import Interpreter
from opvet.target.wheel import WheelBuild

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")

OLD, NEW = "#pragma once\nstruct Old {};\n", b"#pragma once\nstruct New {};\n"


@pytest.fixture
def top(tmp_path):
    (tmp_path / "my tree #1").mkdir()
    return tmp_path / "my tree #1"


def command(top, name, *flags, compiler="g++"):
    return CompileCommand(top, (top / name).resolve(), (compiler, *flags, "-c", name))


def state(top):
    return {path: path.is_file() and path.read_bytes() for path in top.rglob("*")}


def counting(tmp_path):
    """A g++ that counts the objects that it is asked for."""
    log, script = tmp_path / "log", tmp_path / "counting-g++"
    script.write_text(
        f'#!/bin/sh\ncase " $* " in *" -c "*) echo >>{shlex.quote(str(log))};; esac\nexec g++ "$@"\n'
    )
    script.chmod(0o755)
    log.touch()
    return str(script), lambda: len(log.read_text())


@pytest.mark.parametrize(
    ("include", "flags"),
    [
        ('"../lib/x.h"', []),
        ('"x.h"', ["-Ilib"]),
        ("<x.h>", ["-isystem", "lib"]),
        ("<beside.h>", ["-isystem", "lib"]),
        ('"../other/up.h"', []),
        ("<linked/x.h>", ["-I", "other"]),
        ('"../other/link.h"', []),
        ('"TOP/lib/x.h"', []),
        ("<cstddef>", ["-include", "lib/x.h"]),
        ("<cstddef>", ["-include", "x.h", "-iquote", "lib"]),
    ],
)
def test_a_changed_header_is_the_one_compiled_however_it_is_reached(top, include, flags):
    include = include.replace("TOP", str(top))
    files = {
        "lib/x.h": OLD,
        "lib/beside.h": '#include "x.h"\n',
        "other/up.h": '#include "../lib/x.h"\n',
        "src/a.cc": f'#include {include}\nNew first;\n#include "../lib/x.h"\n',
    }
    write(top, files)
    (top / "other/linked").symlink_to(top / "lib")
    (top / "other/link.h").symlink_to("../lib/x.h")
    before = state(top)
    compiled = Compiler().compile(command(top, "src/a.cc", *flags), {str(top / "lib/x.h"): NEW})
    assert (compiled.verdict, compiled.message) == ("passed", "")
    assert {str(top / "lib/x.h"), str(top / "src/a.cc")} <= compiled.read
    assert state(top) == before


def test_a_header_that_cannot_be_replaced_gives_no_verdict(top, monkeypatch):
    write(top, {"lib/x.h": OLD, "a.cc": "#include <x.h>\n"})
    monkeypatch.setenv("CPATH", str(top / "lib"))
    assert Compiler().compile(command(top, "a.cc")).verdict == "passed"
    compiled = Compiler().compile(command(top, "a.cc"), {str(top / "lib/x.h"): b"broken"})
    assert (compiled.verdict, "from disk" in compiled.message) == ("unknown", True)


def test_a_precompiled_header_does_not_hide_a_change(top):
    write(top, {"x.h": OLD, "all.h": '#include "x.h"\n', "a.cc": "Old old;\n"})
    subprocess.run(["g++", "-x", "c++-header", "all.h"], cwd=top, check=True)
    precompiled = command(top, "a.cc", "-include", "all.h")
    assert Compiler().compile(precompiled).verdict == "passed"
    assert Compiler().compile(precompiled, {str(top / "x.h"): NEW}).verdict == "failed"


def test_an_error_in_a_template_names_the_users_files(top):
    template = "template <class T> void f(T x) {\n  %s;\n}\n"
    write(top, {"x.h": template % "++x", "a.cc": '#include "x.h"\nvoid g() { f(1); }\n'})
    colourful = command(top, "a.cc", "-fdiagnostics-color=always")
    compiled = Compiler().compile(colourful, {str(top / "x.h"): (template % "x.size()").encode()})
    assert compiled.verdict == "failed"
    assert set(compiled.errors) == {(str(top / "x.h"), 2), (str(top / "a.cc"), 2)}
    first, second = compiled.message.splitlines()
    assert first.startswith(f"{top}/x.h:2:5: error: request for member 'size'")
    assert second.startswith(f"{top}/a.cc:2:")


def test_the_cache_is_used_and_misses_no_change(top, tmp_path):
    write(top, {"late/x.h": OLD, "early/.keep": "", "a.cc": "#include <x.h>\nOld old;\n"})
    compiler, count = counting(tmp_path)
    asked = command(top, "a.cc", "-Iearly", "-Ilate", compiler=compiler)

    def verdict(*flags, **options):
        return Compiler(flags=flags, **options).compile(asked).verdict, count()

    assert [verdict(), verdict(), verdict(cache=False)] == [("passed", 1), ("passed", 1), ("passed", 2)]
    assert verdict("-Dold=1") == ("failed", 3)
    (top / "late/x.h").write_bytes(NEW)
    assert [verdict(), verdict()] == [("failed", 4), ("failed", 4)]
    (top / "early/x.h").write_text(OLD)
    assert verdict() == ("passed", 5)


def test_a_library_comes_back_from_the_cache(top, tmp_path):
    write(top, {"a.cc": 'extern "C" int f() { return 1; }\n'})
    overlay = {str(top / "a.cc"): b'extern "C" int f() { return 2; }\n'}
    for name in ("made.so", "cached.so"):
        Compiler().compile(command(top, "a.cc"), overlay, tmp_path / name, "library")
        assert ctypes.CDLL(tmp_path / name).f() == 2


def test_a_builds_own_command_writes_nothing_into_the_build(top):
    files = {
        "src/a.cc": "#include <x.h>\nstatic_assert(sizeof(NAME) == 4);\n",
        "my lib/x.h": OLD,
        "build/outer.rsp": "@inner.rsp -MMD -MF a.d\r\n",
        "build/inner.rsp": "-I'../my lib'",
    }
    line = r"no/ccache g++ @outer.rsp -DNAME=\"abc\" -save-temps -Wp,-MD,b.d -MT a.o -oa.o -c ../src/a.cc"
    entries = [{"directory": ".", "file": "../src/a.cc", "command": line}]
    write(top, {**files, "build/compile_commands.json": json.dumps(entries)})
    (top / "compile_commands.json").symlink_to("build/compile_commands.json")
    before = state(top)
    [found] = CompileDatabase(top).commands_for(top / "src/a.cc")
    assert Compiler().compile(found, {str(top / "my lib/x.h"): NEW}).verdict == "passed"
    assert state(top) == before


@pytest.mark.parametrize(("content", "message"), [(None, "No such file"), ("@a.rsp", "names itself")])
def test_a_bad_response_file_gives_no_verdict(top, content, message):
    write(top, {"a.cc": "", **({"a.rsp": content} if content else {})})
    compiled = Compiler().compile(command(top, "a.cc", "@a.rsp"))
    assert (compiled.verdict, message in compiled.message) == ("unknown", True)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("[{]", "line 1"),
        ({"file": "a.cc"}, "not a list"),
        (["g++"], "entry 1 is not an object"),
        ([{"directory": ".", "file": "a.cc"}], 'entry 1 has no "command"'),
        ([{"directory": 1, "file": "a.cc", "command": "c++"}], '"directory" that is not a string'),
        ([{"directory": ".", "file": "a.cc", "arguments": "c++"}], "not a list of strings"),
        ([{"directory": ".", "file": "a.cc", "command": "c++ '"}], "a.cc cannot be split"),
    ],
)
def test_a_bad_database_is_refused(top, entries, message):
    (top / "db.json").write_text(entries if isinstance(entries, str) else json.dumps(entries))
    with pytest.raises(OpvetError, match=f"db.json is not a compilation database.*{message}"):
        CompileDatabase(top / "db.json").commands_for(top / "a.cc")


TEXT = st.text(" \"'\\$#=池ab-", min_size=1, max_size=6)
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.sampled_from(["c++ -I", "@", "\0", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries(
            {"directory": inner, "file": inner}, optional={"command": inner, "arguments": inner}
        )
    ),
)


@given(name=TEXT, folder=TEXT, values=st.lists(TEXT, max_size=3), launcher=st.sampled_from([[], ["sccache"]]))
def test_both_forms_of_an_entry_give_the_same_flags(tmp_path_factory, name, folder, values, launcher):
    build = tmp_path_factory.getbasetemp()
    defines, source = [f"-DA={value}" for value in values], f"../s{name}.cc"
    words = [*launcher, "c++", *defines, f"-Ii{folder}", "-MD", "-MF", name, "-o", name, "-c", source]
    forms = [{"arguments": words}, {"command": shlex.join(words)}, {"arguments": [*words, "-O2"]}]
    (build / "db.json").write_text(json.dumps([{"directory": ".", "file": source, **form} for form in forms]))
    plain, optimised = map(invocation_of, CompileDatabase(build / "db.json").commands_for(build / source))
    assert plain == (("c++",), (*defines, "-I", build / f"i{folder}"), build / source)
    assert optimised.flags == (*plain.flags, "-O2")


@given(st.lists(JSON, max_size=2))
def test_any_json_is_read_or_refused(tmp_path_factory, entries):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(entries))
    try:
        for each in CompileDatabase(path).commands:
            assert invocation_of(each).compiler
    except OpvetError:
        pass


@pytest.mark.parametrize(
    ("header", "advice"),
    [("Eigen/Core", "libeigen3-dev"), ("curand_kernel.h", "nvidia-curand"), ("mine.h", "--include-dir")],
)
def test_a_missing_header_says_what_to_install(top, header, advice):
    write(top, {"a.cc": f"#include <{header}>\n", f"extra/{header}": ""})
    bare = command(top, "a.cc", "-nostdinc", "-I.")
    compiled = Compiler().compile(bare)
    assert (compiled.verdict, advice in compiled.message) == ("failed", True)
    assert Compiler([top / "extra"]).compile(bare).verdict == "passed"


def test_a_missing_compiler_or_folder_is_an_error(top):
    with pytest.raises(MissingCompiler, match="install the CUDA toolkit"):
        Compiler().compile(command(top, "a.cu", compiler="/nowhere/nvcc"))
    with pytest.raises(OpvetError, match="absent does not exist"):
        Compiler([top / "absent"])


@pytest.fixture
def endless(top):
    """A command that never ends. Afterwards none of its processes may be left."""
    write(
        top, {"a.cc": "constexpr long f() { long n = 0; for (;;) ++n; return n; }\nconstexpr long n = f();\n"}
    )
    yield command(top, "a.cc", f"-fconstexpr-loop-limit={2**31 - 1}", f"-fconstexpr-ops-limit={2**50}")
    time.sleep(0.2)
    lines = [process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"])]
    assert not [line for line in lines if str(top / "a.cc") in line]


def test_the_time_limit_stops_the_whole_compiler(endless):
    compiled = Compiler(time_limit=1.5).compile(endless)
    assert compiled[:2] == ("unknown", "the compiler did not finish in 1.5 seconds")


def test_an_interruption_stops_the_other_jobs(endless):
    compiler, start = Compiler(jobs=2, time_limit=30), time.monotonic()

    def work(each):
        if each:
            return compiler.compile(each)
        time.sleep(0.5)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compiler.map(work, [None, endless])
    assert time.monotonic() - start < 20


@needs_nvcc
def test_device_code_and_host_code_are_both_compiled(top):
    both = (
        "void host();\n#ifdef __CUDA_ARCH__\n__device__ void f() { %s; }\n#else\nvoid f() { %s; }\n#endif\n"
    )
    write(top, {"x.cuh": both % ("", ""), "a.cu": '#include "x.cuh"\n'})
    asked = command(top, "a.cu", "-x", "cu", "-MD", "-MF", "a.d", "--keep", compiler="nvcc")
    before = state(top)
    for bodies, line in ((("host()", ""), 3), (("", "unknown()"), 5)):
        compiled = Compiler().compile(asked, {str(top / "x.cuh"): (both % bodies).encode()})
        assert (compiled.verdict, compiled.errors[0]) == ("failed", (str(top / "x.cuh"), line))
    assert state(top) == before


@needs_nvcc
def test_code_for_an_older_cub_is_told_what_to_install(top):
    write(top, {"a.cu": "namespace cub {}\ncub::TransformInputIterator<int> values;\n"})
    assert "nvidia-cuda-cccl-cu12" in Compiler().compile(command(top, "a.cu", compiler="nvcc")).message


@needs_nvcc
def test_nvcc_is_not_given_a_name_that_its_shell_would_read(top):
    write(top, {"$HOME.cu": ""})
    compiled = Compiler().compile(command(top, "$HOME.cu", compiler="nvcc"))
    assert (compiled.verdict, "shell" in compiled.message) == ("unknown", True)


def test_the_trees_header_wins_over_the_wheels(top):
    name = "Paddle/paddle/phi/common/backend.h"
    source = '#include "paddle/phi/common/backend.h"\n#include "paddle/common/macros.h"\nNew value;\n'
    write(top, {name: OLD, "Paddle/paddle/phi/kernels/a.cc": source})
    build = WheelBuild(Interpreter(), top)
    [asked] = build.commands_for(top / "Paddle/paddle/phi/kernels/a.cc")
    compiled = Compiler().compile(asked, {str(top / name): NEW})
    assert compiled.verdict == "passed"
    assert str((build.include / "paddle/common/macros.h").resolve()) in compiled.read
    assert build.commands_for(top / "a.xpu") == []


def test_only_a_onednn_kernel_needs_onednn(top):
    build = WheelBuild(Interpreter(), top)
    for folder in ("cpu", "onednn"):
        write(top, {f"{folder}/a.cc": '#include "paddle/phi/core/kernel_registry.h"\n'})
        scanned = Compiler().scan(build.commands_for(top / folder / "a.cc")[0], {})
        assert ("dnnl.hpp" in "".join([scanned.message, *scanned.read])) == (folder == "onednn")


@needs_nvcc
def test_cuda_compiles_against_a_cpu_wheel_with_the_headers_of_nvidias_wheels(top, tmp_path, monkeypatch):
    source = """#include <only_in_a_wheel.h>
    #include "paddle/phi/common/float16.h"
    template <class T> __global__ void twice(T* p) { p[0] = p[0] + T(p[0].to_half()); }
    template __global__ void twice(phi::dtype::float16*);
    """
    write(top, {"a.cu": source})
    write(tmp_path, {"site/nvidia/cu13/include/only_in_a_wheel.h": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    [asked] = WheelBuild(Interpreter(sys.executable), top).commands_for(top / "a.cu")
    compiled = Compiler().compile(asked)
    assert (compiled.verdict, compiled.message) == ("passed", "")


def test_cxx_sources_see_cuda_only_in_a_gpu_wheel(top, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    paddle = write(tmp_path / "site/paddle", {"__init__.py": ""})
    with pytest.raises(OpvetError, match=r"has no C\+\+ headers"):
        WheelBuild(Interpreter())
    for version in ("False", "12.6"):
        write(
            paddle, {"include/paddle/extension.h": "", "version/__init__.py": f"cuda_version = '{version}'"}
        )
        [asked] = WheelBuild(Interpreter()).commands_for(top / "a.cc")
        assert ("-DPADDLE_WITH_CUDA" in asked.arguments) == (version == "12.6")


def test_the_environment_names_the_compilers(top, monkeypatch):
    monkeypatch.setenv("CXX", "ccache 'my g++' -m64")
    monkeypatch.setenv("CUDACXX", "/opt/nvcc")
    monkeypatch.delenv("NVCC", raising=False)
    build = WheelBuild(Interpreter())
    compilers = [invocation_of(build.commands_for(Path(name))[0]).compiler for name in ("a.cc", "a.cu")]
    assert compilers == [("my g++",), ("/opt/nvcc",)]
