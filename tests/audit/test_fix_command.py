"""`opvet audit --fix --verify`, as its user meets it."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")

HEAD = "#include <cstdint>\nstruct Tensor { int64_t numel() const; };\n"
GOOD = "void Good(const Tensor& x) {\n  int n = x.numel();\n  (void)(n > 0);\n}\n"
# Under -Werror=conversion, what is left of a 64-bit value may not go into an `int` unasked.
STRICT = "int Lane(const Tensor& x) {\n  int n = static_cast<int>(x.numel());\n  return (n + 1) / 256;\n}\n"
CAST = GOOD.replace("x.numel()", "static_cast<int>(x.numel())")


def project(folder, **sources):
    for name, code in sources.items():
        (folder / f"{name}.cc").write_text(HEAD + code)
    entries = [
        {"directory": str(folder), "file": f"{name}.cc", "command": f"g++ -Werror=conversion -c {name}.cc"}
        for name in sources
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))


def test_a_fix_that_does_not_compile_is_dropped_and_the_rest_go_in(opvet, tmp_path):
    project(tmp_path, mixed=CAST + STRICT)
    done = opvet("audit", ".", "--rule", "int32-*", "--fix", "--verify")
    assert (tmp_path / "mixed.cc").read_text() == HEAD + GOOD.replace("int n", "int64_t n") + STRICT
    assert done.returncode == 1
    assert "Dropped the fix of mixed.cc:8 int32-narrowing" in done.stdout
    assert "-Werror=conversion" in done.stdout
    assert "Compiled 1 of 1 changed file." in done.stdout


def test_a_file_that_never_compiled_is_unverified(opvet, tmp_path):
    project(tmp_path, good=CAST, broken=CAST + "Missing missing;\n")
    arguments = ("audit", ".", "--rule", "int32-*", "--verify", "--compile-commands", "compile_commands.json")
    assert opvet(*arguments, "--diff", "--fail-on-unchecked").returncode == 2
    report = json.loads(opvet(*arguments, "--fix", "--format", "json").stdout)
    summary = report["summary"]["fix"]
    assert (summary["changed"], summary["verified"]) == (["broken.cc", "good.cc"], ["good.cc"])
    assert "did not compile before" in summary["unverified"][0]["reason"]


def test_a_wheels_headers_serve_too(opvet, tmp_path):
    code = '#include "paddle/extension.h"\n' + GOOD.replace("Tensor", "paddle::Tensor")
    (tmp_path / "op.cc").write_text(code)
    done = opvet("audit", "op.cc", "--rule", "int32-*", "--fix", "--verify", "--python", sys.executable)
    assert (done.returncode, "Compiled 1 of 1 changed file." in done.stdout) == (0, True)


@pytest.mark.parametrize(
    "options",
    [
        ("--verify",),
        ("--fix", "--python", sys.executable),
        ("--fix", "--verify", "--compile-commands", "none.json"),
    ],
)
def test_options_that_cannot_work_are_refused_before_anything_is_written(opvet, tmp_path, options):
    project(tmp_path, good=GOOD)
    assert opvet("audit", ".", *options).returncode == 2
    assert (tmp_path / "good.cc").read_text() == HEAD + GOOD


def test_a_dtype_fix_says_that_it_is_unverified(opvet, tmp_path):
    (tmp_path / "a.cc").write_text(
        "PD_REGISTER_KERNEL(a, CPU, ALL_LAYOUT, AKernel, float, double) {}\n"
        "PD_REGISTER_KERNEL(a_grad, CPU, ALL_LAYOUT, AGradKernel, float) {}\n"
    )
    (tmp_path / "b.cc").write_text(HEAD + GOOD)
    [line] = [line for line in opvet("audit", ".", "--fix").stdout.splitlines() if "nverified" in line]
    assert line.startswith("Unverified: a.cc: a kernel's template may not compile")


KILLED = """
import os, signal
from opvet.audit import fix
patch, replace = fix(["."], rules=["int32-*"]), os.replace
def die_at_the_second(source, target):
    if os.fspath(target).endswith("two.cc"):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = die_at_the_second
patch.write()
"""


def test_a_killed_fix_is_told_of_and_then_made_whole(opvet, tmp_path):
    project(tmp_path, one=GOOD, two=GOOD)
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -signal.SIGKILL
    assert "A fix was killed" in opvet("audit", ".").stdout
    assert opvet("audit", ".", "--diff").returncode == 2
    done = opvet("audit", ".", "--rule", "int32-*", "--fix")
    assert "Put back 2 files" in done.stdout
    assert "Fixed 2 findings in 2 files." in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["compile_commands.json", "one.cc", "two.cc"]
