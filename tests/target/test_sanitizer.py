"""Reports of the real sanitizers, on a small library of our own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.target import sanitizer
from opvet.target.memory import checked_memory_environment

SOURCE = """\
#include <cstdlib>
#include <vector>
namespace space { template <typename T> T Read(const T* values, int at) {
  return values[at];
} }
static int* Tensor() { void* block; posix_memalign(&block, 4096, 16); return static_cast<int*>(block); }
extern "C" int vector(int at) { std::vector<int> values(4); return space::Read(values.data(), at); }
extern "C" int tensor(int at) { return space::Read(Tensor(), at); }
extern "C" int square(int size) { return size * size; }
extern "C" int wild(int at) { return *reinterpret_cast<volatile int*>(static_cast<long>(at)); }
"""
OVERFLOW = "AddressSanitizer: heap-buffer-overflow on a read"


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    source, library = folder / "faults.cc", str(folder / "faults.so")
    source.write_text(SOURCE)
    flags = ["-O1", "-w", "-shared", "-fPIC", *sanitizer.COMPILER_FLAGS]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    environment = os.environ | checked_memory_environment(folder, sanitizer.runtimes_of(["c++"]))
    environment |= sanitizer.sanitizer_environment(folder)

    def run(function, argument):
        code = f"import ctypes; ctypes.CDLL({library!r}).{function}({argument})"
        done = subprocess.run([sys.executable, "-c", code], env=environment, cwd=folder, capture_output=True)
        report = sanitizer.read_report(done.stderr.decode())
        assert bool(report) == bool(done.returncode)
        return report, report and sanitizer.lines_of(report, library, [str(source.resolve())])

    return run


@pytest.mark.parametrize(
    ("function", "argument", "fault", "lines", "overrun"),
    [
        ("vector", 4, OVERFLOW, [4, 7], None),
        ("tensor", 4, OVERFLOW, [4, 8], "end"),
        ("tensor", -1, OVERFLOW, [4, 8], "start"),
        ("square", 50_000, "UndefinedBehaviorSanitizer: signed integer overflow", [9], None),
        ("wild", 64, "AddressSanitizer: SEGV on a read", [10], None),
    ],
)
def test_a_report_gives_its_fault_and_lines(call, function, argument, fault, lines, overrun):
    report, places = call(function, argument)
    assert (report.fault, report.overrun) == (fault, overrun)
    assert [place.line for place in places] == lines
    assert {Path(place.path).name for place in places} == {"faults.cc"}
    assert places[-1].function == function
    assert sanitizer.needs_sanitizer(report.fault) == (function != "wild")


def test_a_sound_call_gives_no_report(call):
    assert call("vector", 3) == (None, None)


noise = st.text(st.characters(exclude_characters="=:#")).map(lambda text: f"{text}\n")
frames = st.lists(st.tuples(st.from_regex(r"/[\w +()-]{1,12}\.so", fullmatch=True), st.integers(0).map(hex)))


@given(noise, frames, st.integers(), st.integers(0, 2**64))
def test_a_fault_is_the_same_whatever_its_values_and_surroundings(before, stack, value, address):
    lines = "".join(f"    #{n} 0x7f00  ({module}+{offset})\n" for n, (module, offset) in enumerate(stack))
    message = f"index {value} out of bounds at {address:#x} for type 'int [4]'"
    report = sanitizer.read_report(f"{before}a.cc:3:1: runtime error: {message}\n{lines}\n{before}")
    assert report.fault == "UndefinedBehaviorSanitizer: index out of bounds at for type 'int [4]'"
    assert report.frames == tuple(stack)
    assert sanitizer.read_report(before) is None


types = st.recursive(
    st.sampled_from(["float", "phi::CPUContext const&", "long"]),
    lambda inner: st.lists(inner, min_size=1, max_size=3).map(lambda items: f"a::B<{', '.join(items)} >"),
)


@given(
    types,
    types,
    st.sampled_from(["", "::operator()(long) const", "::{lambda(int)#1}::operator()(int) const"]),
)
def test_a_functions_name_has_no_types(result, argument, inner):
    parameters = "" if inner.startswith("::operator") else f"({argument})"
    assert sanitizer.function_name(f"{result} phi::Work<{argument} >{parameters}{inner}") == "phi::Work"
