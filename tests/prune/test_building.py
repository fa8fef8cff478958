"""Pruned sources, put through the real compiler and linker."""

import importlib.util
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from registry.trees import declare, kernel, snapshot, write

from opvet import OpvetError
from opvet.prune import prune

PADDLE = Path(importlib.util.find_spec("paddle").origin).parent
LIST_KERNELS = """
import ctypes, sys, paddle
ctypes.CDLL(sys.argv[1])
print(*(name for name in paddle.base.core._get_registered_phi_kernels("function") if name.startswith("toy_")))
"""


def database(build, sources, *flags):
    build.mkdir(exist_ok=True)
    entries = [
        {
            "directory": str(build),
            "file": str(source),
            "command": shlex.join(
                ["g++", "-std=c++17", *flags, "-MD", "-o", f"{source.stem}.o", "-c", str(source)]
            ),
        }
        for source in sources
    ]
    (build / "compile_commands.json").write_text(json.dumps(entries))
    return entries


def link(build, entries, library):
    for entry in entries:
        subprocess.run(shlex.split(entry["command"]), cwd=build, check=True)
    libraries = [f"-L{PADDLE}/libs", f"-Wl,-rpath,{PADDLE}/libs", "-lphi_core", "-lphi", "-lcommon"]
    command = ["g++", "-shared", "-Wl,--no-undefined", *build.glob("*.o"), *libraries, "-o", library]
    subprocess.run(command, cwd=build, check=True)
    return build / library


def test_a_pruned_library_links_registers_the_plan_and_is_smaller(tmp_path):
    tree, build = shutil.copytree(Path(__file__).with_name("library"), tmp_path / "toy"), tmp_path / "build"
    entries = database(build, sorted(tree.glob("*.cc")), "-w", "-fPIC", f"-I{PADDLE}/include")
    whole = link(build, entries, "whole.so")

    plan = prune(tree, write=True, compile_commands=build, jobs=1)
    assert plan.is_written
    assert "2 changed files compile" in plan.verification.checked[-1]
    changed = {change.name for change in plan.files}
    small = link(build, [entry for entry in entries if Path(entry["file"]).name in changed], "small.so")

    listed = subprocess.run(
        [sys.executable, "-c", LIST_KERNELS, small], capture_output=True, text=True, check=True
    )
    planned = {kept.kernel.name for kept in plan.kept}
    assert set(listed.stdout.split()) == planned == {"toy_twice", "toy_thrice", "toy_spread_grad"}
    assert small.stat().st_size < whole.stat().st_size


# Like Paddle's, this registration instantiates its function.
PRELUDE = "#define PD_REGISTER_KERNEL(n, b, l, f, T) template void f<T, int>(const int&); void n()\n"


@pytest.fixture
def unseen_call(tmp_path):
    """A tree whose forward kernel calls a backward one through a macro that only the build defines."""
    files = {
        "my src/prelude.h": PRELUDE + declare("b_grad"),
        "my src/a.cc": '#include "prelude.h"\n' + kernel("a", "CALLEE<T, C>(c);"),
        "my src/b.cc": '#include "prelude.h"\n' + kernel("b_grad"),
    }
    return write(tmp_path, files) / "my src"


def test_a_lost_symbol_fails_verification_and_stops_the_write(unseen_call, tmp_path):
    database(tmp_path / "build", sorted(unseen_call.glob("*.cc")), "-DCALLEE=BGradKernel")
    before = snapshot(tmp_path)
    plan = prune(unseen_call, write=True, compile_commands=tmp_path / "build")
    (problem,) = plan.verification.problems
    assert "a.cc needs void phi::BGradKernel<float, int>(int const&), which pruning removed" in problem
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("names", "message"), [(["a.cc"], "no command for any changed file"), (["a.cc", "b.cc"], "even unpruned")]
)
def test_a_check_that_cannot_run_does_not_pass(unseen_call, tmp_path, names, message):
    database(tmp_path / "build", [unseen_call / name for name in names])
    with pytest.raises(OpvetError, match=message):
        prune(unseen_call, compile_commands=tmp_path / "build")


@pytest.mark.parametrize("content", ["", "{}", "[1]", '[{"file": "a.cc"}]'])
def test_a_bad_compilation_database(unseen_call, tmp_path, content):
    (tmp_path / "commands.json").write_text(content)
    with pytest.raises(OpvetError, match="not a compilation database"):
        prune(unseen_call, compile_commands=tmp_path / "commands.json")
