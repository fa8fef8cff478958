"""A failure as a script: its inputs, its steps, the expected values, and what it takes to show it alone."""

from __future__ import annotations

import itertools
import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from opvet.probe.model.assertions import assertion
from opvet.probe.model.call import is_custom
from opvet.probe.model.case import Aids
from opvet.probe.model.expectations import LacksOp, Present, Written
from opvet.probe.model.failure import Failure
from opvet.probe.model.printer import EagerPrinter, Printer, indented
from opvet.probe.model.program import Stage
from opvet.probe.model.settings import Settings
from opvet.probe.model.static_printer import StaticPrinter
from opvet.probe.model.titles import title_of
from opvet.target.memory import GUARD_LIBRARY, NO_THREAD_CACHE, OTHER_POISON, POISON, Side
from opvet.target.messages import DEVICE_ERROR

_WIDTH = 110
_MODULES = ("atexit", "ctypes", "os", "re", "resource", "signal", "subprocess", "sys", "tempfile", "unittest")
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_WITHOUT_THREAD_CACHE = f"""\
if os.environ.get("GLIBC_TUNABLES") != "{NO_THREAD_CACHE}":  # or a newer glibc reuses memory unfilled
    os.environ["GLIBC_TUNABLES"] = "{NO_THREAD_CACHE}"
    os.execv(sys.executable, [sys.executable, __file__])
"""
_GUARD = Template(f'''\
GUARD = """#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
void *__libc_memalign(size_t, size_t), __libc_free(void *);
static char *arena, *slot;
int posix_memalign(void **block, size_t alignment, size_t size) {{
  if (alignment != 4096 || size > 1 << 20) return (*block = __libc_memalign(alignment, size)) == NULL;
  if (!arena) arena = slot = mmap(NULL, 1L << 34, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *start = (slot += 2 << 20, $block), *page = start - (size_t)start % getpagesize();
  mprotect(page, start + size - page, PROT_READ | PROT_WRITE);
  return (*block = memset(start, {POISON ^ 0xFF:#x}, size)) == NULL; }}
void free(void *block) {{ if (!arena || (size_t)((char *)block - arena) > 1L << 34) __libc_free(block); }}"""
''')
_WITH_GUARD_PAGES = Template(f'''\
# An access out of bounds may change no result. So restart with an inaccessible page at each tensor's $side.
${{source}}\
if "{GUARD_LIBRARY}" not in os.environ.get("LD_PRELOAD", ""):
    library = tempfile.mkdtemp() + "/{GUARD_LIBRARY}"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=GUARD, text=True, check=True)
    os.execve(sys.executable, [sys.executable, __file__], {{**os.environ, "LD_PRELOAD": library}})
''')
_BLOCK_IN_SLOT = {"end": "slot + (1 << 20) - size", "start": "slot"}


@dataclass(frozen=True)
class Listing:
    """The lines that a script and a regression test share."""

    start: list[str]  # finds the op, and sets the device, the limits and the mode
    steps: list[str]
    fills_memory: bool


def write_script(failure: Failure, settings: Settings, aids: Aids) -> str:
    listing = listing_of(failure, settings, aids, leave="raise SystemExit(0)")
    code = "\n".join(map(wrapped, [*listing.start, *listing.steps]))
    restart = _WITHOUT_THREAD_CACHE if listing.fills_memory else ""
    if aids.guard_pages:
        restart = _WITH_GUARD_PAGES.substitute(side=aids.guard_pages, source=guard_source(aids.guard_pages))
    heading = comment(f"{title_of(failure)}. Exits 0 once that is fixed.")
    standard, others = imports_of(restart + code, aids)
    imports = [f"import {', '.join(standard)}", "", *others] if standard else others
    return "\n".join(filter(None, [heading + "\n".join(imports) + "\n", restart, code])) + "\n"


def listing_of(failure: Failure, settings: Settings, aids: Aids, *, leave: str) -> Listing:
    """`leave` is the statement that ends it with no fault found."""
    program = failure.trial.program
    printer = (StaticPrinter if program.static else EagerPrinter)(program, settings.device)
    compares_fillers = any(isinstance(expectation, Written) for expectation in failure.trial.expect)
    body = _steps(failure, printer, "continue" if program.rounds > 1 else leave)
    if program.rounds > 1:
        body = [
            f"for _ in range({program.rounds}):  # one round may not show it",
            *indented(body),
        ]
    if compares_fillers:
        loop = f"for filler in ({POISON:#x}, {OTHER_POISON:#x}):"
        body = [
            "seen = []",
            loop,
            *indented([_fill("filler"), *body]),
            "np.testing.assert_array_equal(*seen)",
        ]
    elif aids.poison:
        body.insert(0, _fill(f"{POISON:#x}"))
    if program.static and aids.for_paddle_2:
        guards = "with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):"
        body = [guards, *indented(body)]
    start = [
        *_own_op(failure.api, printer.function),
        f"paddle.set_device({_quoted(settings.device)})",
        *_limits(failure, settings),
        *printer.setting(),
    ]
    return Listing(start, body, compares_fillers or aids.poison)


def guard_source(side: Side) -> str:
    """The statement that defines GUARD, the C source of an allocator with a guard page at that side."""
    return _GUARD.substitute(block=_BLOCK_IN_SLOT[side])


def _steps(failure: Failure, printer: Printer, leave: str) -> list[str]:
    """The steps up to the fault, and then what must hold."""
    expect = failure.trial.expect
    subject, last = expect[0].subject if expect else None, _last_stage(failure, printer)
    stages = printer.stages[: printer.stages.index(last) + 1]
    if failure.trial.program.rounds == 1:  # values are read only where reading is what goes wrong
        stages = tuple(stage for stage in stages if stage == last or stage not in ("results", "gradients"))
    lines: list[str] = []
    for may_refuse, group in itertools.groupby(stages, lambda stage: stage in failure.trial.may_refuse):
        steps = [line for stage in group for line in printer.lines(stage, subject)]
        lines += _unless_refused(steps, failure, printer, leave) if may_refuse and steps else steps
    for expectation in expect:
        value = printer.spelling(expectation.subject, last)
        if expectation.allows_no_gradient and not failure.trial.program.static:
            zeros = f"np.zeros({printer.names[expectation.subject.index]}.shape)"
            value = replace(value, array=f"({zeros} if {value.name} is None else {value.array})")
        is_compared_later = isinstance(expectation, Written)
        lines.append(f"seen.append({value.array})" if is_compared_later else assertion(expectation, value))
    return lines


def _last_stage(failure: Failure, printer: Printer) -> Stage:
    program = failure.trial.program
    if failure.kind != "wrong":
        return printer.stages[-1] if program.rounds > 1 and program.wrt and program.outputs else failure.stage
    expectation = failure.trial.expect[0]
    if program.static and program.static.runs and not isinstance(expectation, Present):
        return "run"
    return (
        "backward"
        if expectation.subject.kind == "gradient" or isinstance(expectation, LacksOp)
        else "forward"
    )


def _unless_refused(steps: list[str], failure: Failure, printer: Printer, leave: str) -> list[str]:
    leaving = f"    {leave}  # a clean refusal is no defect"
    if failure.kind == "device":
        not_by_device = f'    assert not re.search(r"{DEVICE_ERROR}", str(error)), error'
        handler = ["except Exception as error:", not_by_device, *indented(printer.synchronize), leaving]
    elif failure.kind == "memory":
        handler = ["except MemoryError:", "    raise", "except Exception:", leaving]
    else:
        handler = ["except Exception:", leaving]
    return ["try:", *indented(steps), *handler]


def _limits(failure: Failure, settings: Settings) -> Iterator[str]:
    if failure.kind == "signal":
        yield "paddle.disable_signal_handler()  # it prints a C++ stack, but can hang on a damaged heap"
    if failure.kind == "exit" and failure.happened == "exit code 0":
        yield "# A library calls exit(0), as LAPACK does on a bad argument. Only Python's own end may pass."
        yield "ctypes.CDLL(None).__cxa_atexit(ctypes.CDLL(None)._exit, 1, None)"
        yield 'atexit.register(lambda: "last_value" in sys.__dict__ or os._exit(0))'
    if failure.kind in ("hang", "memory"):
        yield f"signal.alarm({math.ceil(settings.timeout * 2)})"
    if failure.kind == "memory":
        yield 'in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()'
        limits = f"(in_use + {settings.max_memory}, resource.RLIM_INFINITY)"
        yield f"resource.setrlimit(resource.RLIMIT_AS, {limits})"


def _fill(byte: str) -> str:
    return f"ctypes.CDLL(None).mallopt(-6, {byte})  # M_PERTURB: glibc fills fresh memory"


def _own_op(api: str, alias: str) -> list[str]:
    if not is_custom(api):
        return []
    file, _, name = api.rpartition(":")
    path = Path(file)
    return [f"sys.path.insert(0, {str(path.parent)!r})", f"{alias} = __import__({path.stem!r}).{name}"]


def _quoted(text: str) -> str:
    return f'"{text}"' if re.fullmatch(r"[\w:]+", text) else repr(text)


def comment(text: str) -> str:
    """Not a docstring: no text from Paddle or the user can end a comment early."""
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, _WIDTH - 2))


def imports_of(code: str, aids: Aids) -> tuple[list[str], list[str]]:
    """The standard modules that the code uses, and the lines that import the others."""
    used = set(re.findall(r"(?<![\w.])(\w+)\.", code))
    lines = ["import numpy as np"] if "np" in used else []
    if "np.random" in code and aids.for_paddle_2:
        lines.append("import numpy.random  # Paddle 2.6 crashes if this loads after it")
    return [module for module in _MODULES if module in used], [*lines, "import paddle"]


def wrapped(line: str) -> str:
    """Break a long line after commas that are inside brackets, and outside strings and comments."""
    if len(line) <= _WIDTH:
        return line
    pieces, start, depth = [], 0, 0
    for token in re.finditer(rf"{_STRING}|#.*|[\[({{]|[\])}}]|, ", line):
        depth += (token[0] in "[({") - (token[0] in "])}")
        if token[0] == ", " and depth:
            pieces.append(line[start : token.end()])
            start = token.end()
    rows, margin = [""], " " * (len(line) - len(line.lstrip()) + 4)
    for piece in [*pieces, line[start:]]:
        if rows[-1] and len(rows[-1] + piece) > _WIDTH:
            rows.append(margin)
        rows[-1] += piece
    return "\n".join(row.rstrip() for row in rows)
