"""ASan and UBSan on a swapped-in library: how to build and start with them, and what their reports say."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.target.memory import GUARD_LIBRARY, Side

# The check of virtual calls needs type information that a wheel does not export.
COMPILER_FLAGS = (
    "-g1",
    "-fno-omit-frame-pointer",
    "-fno-inline-functions-called-once",  # or addr2line gives a static function its caller's name
    "-fsanitize=address,undefined",
    "-fno-sanitize=vptr",
    "-fno-sanitize-recover=all",
)
ADDRESS, UNDEFINED = "AddressSanitizer", "UndefinedBehaviorSanitizer"

# ASan looks for the C++ runtime as it starts, which in Python is before anything has loaded that.
_RUNTIMES = ("libasan.so", "libubsan.so", "libstdc++.so")
# Finding symbols in Paddle's own libraries would take seconds for each report.
_COMMON_OPTIONS = "symbolize=0:color=never:abort_on_error=0:log_path=stderr"
_ASAN_OPTIONS = (
    "verify_asan_link_order=0",  # guard.c stands before it
    # Paddle itself is not built for ASan, and does not pass these.
    "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_odr_violation=0",
    "detect_container_overflow=0",
    "allocator_may_return_null=1:quarantine_size_mb=64",
    "handle_segv=2:handle_sigbus=2:handle_sigfpe=2",  # Paddle's own handler may not replace these
)
_START = re.compile(
    r"^==\d+== ?ERROR: \w+Sanitizer: (?P<address>.*)|^(?P<at>.*?): runtime error: (?P<undefined>.*)",
    re.MULTILINE,
)
_KIND = re.compile(r"^SUMMARY: \w+Sanitizer: ([\w-]+)", re.MULTILINE)
_ACCESS = re.compile(r"^(READ|WRITE) of size|caused by a (READ|WRITE) memory access", re.MULTILINE)
_STACK = re.compile(r"(?:^ +#\d+ .*\n?)+", re.MULTILINE)
_FRAME = re.compile(r"#\d+ 0x[0-9a-f]+ +\((.+)\+(0x[0-9a-f]+)\)")
# Each tensor is allocated through guard.c. Older runtimes say "to the right of" and "to the left of".
_BESIDE_TENSOR = re.compile(
    r"is located \d+ bytes (?:(?P<end>after|to the right of)|before|to the left of) .*\n"
    rf"allocated by .*\n.*\n.*[(/]{re.escape(GUARD_LIBRARY)}\+"
)
_SIGNALS = re.compile(rf"{ADDRESS}: (SEGV|FPE|BUS|stack-overflow)\b")
_OUT_OF_MEMORY = ("out-of-memory", "allocation-size-too-big")
_MOST_LINES = 3


class SanitizerReport(NamedTuple):
    fault: str  # with nothing that differs between two calls that have this fault
    frames: tuple[tuple[str, str], ...]  # where it happened, innermost first: a library, and an offset in it
    overrun: Side | None = None  # it missed a tensor, at this side

    @property
    def is_out_of_memory(self) -> bool:
        return self.fault.endswith(_OUT_OF_MEMORY)


class SourceLine(NamedTuple):
    path: str
    line: int
    function: str


def runtimes_of(compiler: Sequence[str]) -> tuple[str, ...]:
    """The libraries that a process needs from its start."""
    paths = []
    for name in _RUNTIMES:
        asked = subprocess.run([*compiler, f"-print-file-name={name}"], capture_output=True)
        path = Path(os.fsdecode(asked.stdout).strip())
        if not path.is_absolute():
            raise OpvetError(f"--sanitize needs GCC's {name}, which {compiler[0]} does not find; install it")
        paths.append(str(path.resolve()))
    return tuple(paths)


def sanitizer_environment(paddle_dir: Path) -> dict[str, str]:
    # ASan makes each call of dlopen its own, which loses the search path of Paddle's libraries.
    folders = [str(paddle_dir / "libs"), os.environ.get("LD_LIBRARY_PATH")]
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
        "ASAN_OPTIONS": ":".join([_COMMON_OPTIONS, *_ASAN_OPTIONS]),
        "UBSAN_OPTIONS": f"{_COMMON_OPTIONS}:print_stacktrace=1",
    }


def read_report(log: str) -> SanitizerReport | None:
    """The first report in what a process printed."""
    if (start := _START.search(log)) is None:
        return None
    report = log[start.end() :]
    if start["undefined"] is not None:
        fault = f"{UNDEFINED}: {_without_values(start['undefined'])}"
    else:
        kind, access = _KIND.search(report), _ACCESS.search(report)
        fault = f"{ADDRESS}: {kind[1] if kind else start['address'].partition(' ')[0]}"
        fault += f" on a {(access[1] or access[2]).lower()}" if access else ""
    stack, beside = _STACK.search(report), _BESIDE_TENSOR.search(report)
    overrun: Side | None = None if beside is None else "end" if beside["end"] else "start"
    return SanitizerReport(fault, tuple(_FRAME.findall(stack[0])) if stack else (), overrun)


def _without_values(message: str) -> str:
    """As in "signed integer overflow: 2 * 2147483647 cannot be represented in type 'int'"."""
    kind = message.strip().partition(": ")[0]
    return re.sub(r" (?:0x[0-9a-f]+|-?\d[\d.e+]*)(?![\w-])", "", kind)


def needs_sanitizer(fault: str) -> bool:
    """Whether it is a report's, and would not have ended the process by a signal anyway."""
    return fault.startswith((ADDRESS, UNDEFINED)) and not _SIGNALS.match(fault)


def lines_of(report: SanitizerReport, library: str, files: Collection[str]) -> list[SourceLine]:
    """The innermost lines of the report's stack that lie in `files`, which `library` was built from."""
    offsets = tuple(offset for module, offset in report.frames if Path(module).name == Path(library).name)
    lines = (line for line in _resolved(library, offsets) if line.path in files) if offsets else ()
    return list(dict.fromkeys(lines))[:_MOST_LINES]


@lru_cache(maxsize=256)
def _resolved(library: str, offsets: tuple[str, ...]) -> tuple[SourceLine, ...]:
    """With the functions that were inlined there."""
    command = ["addr2line", "--functions", "--inlines", "--demangle", "--exe", library, *offsets]
    try:
        said = os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout).splitlines()
    except (OSError, subprocess.CalledProcessError) as error:
        raise OpvetError(f"--sanitize needs addr2line, from binutils, to read a report: {error}") from error
    places = (re.fullmatch(r"(.+):(\d+)(?: \(discriminator \d+\))?", place) for place in said[1::2])
    return tuple(
        SourceLine(os.path.realpath(place[1]), int(place[2]), function_name(function))
        for function, place in zip(said[::2], places)
        if place
    )


def function_name(signature: str) -> str:
    """Without its result, template arguments and parameters."""
    name, count = signature.replace("(anonymous namespace)::", "").replace("operator()", "operator"), 1
    while count:
        name, count = re.subn(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}", "", name)
    words = [word for word in name.split() if word != "const"]
    return re.sub(r"(::)*(operator)?$", "", words[-1]) if words else ""
