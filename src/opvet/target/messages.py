"""What Paddle's errors, crash reports and kernel log say. Needs no Paddle."""

from __future__ import annotations

import re
from dataclasses import dataclass

_MISSING_KERNEL = re.compile(r"(kernel `|data type error for op: )(?P<kernel>\w+)(` is not registered|,)")
_NO_STATIC_KERNEL = re.compile(
    r"expected_dtype|output args \(0\)|is not registered|data type of|not supported? (for|on)|Unimplemented"
)
_DECLARED_LIMIT = re.compile(r"Unimplemented|not (yet )?(implemented|support)|n't support|only support", re.I)
_OPERATOR_SOURCE = re.compile(r"\(at (paddle/phi/(?:kernels|infermeta)/\S+):\d+\)$")
# Such as "CUDA error(9)", "Hip error(1)", "XPU Runtime Error", "CustomDevice error", and Thrust's wording.
DEVICE_ERROR = r"(\(External\)|ExternalError:)\s+(\w+ ){1,2}[eE]rror\b|\b(cuda|hip)Error[A-Z]"
# Of a custom op in a static program.
NO_INFER_FUNCTION = "without setting the Infer"
NO_OPTIONAL_GRADIENT = "couldn't find custom output for name"
# How Paddle says that an API, a dtype or an argument is for eager mode alone.
STATIC_LIMIT = (
    r"(?i)dygraph|dynamic (graph )?mode|static (graph )?mode|data type of|expected_dtype|is not registered"
    r"|output args \(0\)|\(position 0\) must be (list of )?Tensor|hold LoD information"
)
NO_SECOND_GRADIENT = r"doesn't have any grad op|is not registered|CANNOT be used in train"
NO_WEIGHTS_FILE = "Load operator fail to open file"  # from Paddle 3.0, which asks for one in any case
IDENTITY_MODEL = "More than one shadow output"
UNUSED_FEED = "is not involved in the target_vars"
END_OF_LAUNCHES = "opvet has logged its kernels\n"
SPARSE_MARK = "opvet has launched "  # with a sparse kernel's name, which Paddle's own log lacks
# Each starts with a literal, which makes its search fast.
_LAUNCHES = tuple(
    map(re.compile, [r"\.cc:\d+\] (\w+) kernel: \{", r',kernel_name:"(\w+)"', rf"{SPARSE_MARK}(\w+)"])
)
_LONGEST_SUMMARY = 220


class DeviceFault(BaseException):
    """An error of the device. It may stick to the process, so nothing may catch it and carry on."""


def error_summary(error: BaseException) -> str:
    """One line from an error that may hold a whole C++ stack."""
    text = str(error).rpartition("Error Message Summary:")[2].strip("-\n ")
    if "In user code:" in text:  # a static program's error starts with the Python stack that built the op
        text = re.split(r"\n\s*(?=\w+Error: )", text)[-1]
    place = re.findall(r"\(at (?:\S*?/)?(paddle/(?!paddle/)\S+:\d+)\)", text)
    text = " ".join(re.split(r"\s*\[Hint:|\s*\(at \S+:\d+\)", text)[0].split())
    text = text if len(text) <= _LONGEST_SUMMARY else text[: _LONGEST_SUMMARY - 3] + "..."
    return f"{type(error).__name__}: {text}" + (f" (at {place[-1]})" if place else "")


def uncaught_error(log: str) -> str:
    """The message of a C++ exception that has aborted the process."""
    found = re.findall(r"terminate called after throwing .*\n *what\(\): +(.*)", log)
    return re.split(r"\s*\(at \S+:\d+\)", found[-1])[0] if found else ""


def is_device_error(error: BaseException) -> bool:
    """Whether a device's runtime or one of its libraries failed. A custom op passes that on in any class."""
    return bool(re.search(DEVICE_ERROR, str(error)))


def is_declared_limit(message: str) -> bool:
    return bool(_DECLARED_LIMIT.search(message)) and "is not registered" not in message


def lacks_static_kernel(message: str) -> bool:
    return bool(_NO_STATIC_KERNEL.search(message))


def is_foreign_exception(summary: str) -> bool:
    """Whether a library below Paddle threw, such as oneDNN. The executor drops its message."""
    return summary == "RuntimeError: std::exception"


def missing_kernel(summary: str) -> str:
    """The kernel that is not registered for a dtype, if that is the error."""
    found = _MISSING_KERNEL.search(summary)
    return found["kernel"] if found else ""


def missing_dtype(summary: str) -> str:
    """The dtype that such a kernel lacks."""
    found = re.search(r"(?:with key \(.*?\), |\.dtype: )(\w+)", summary) if missing_kernel(summary) else None
    return found[1] if found else ""


def is_overwritten_input(summary: str) -> bool:
    """Whether backward found that an in-place op had changed a tensor which it needs."""
    return "has been modified by an inplace operation" in summary


def is_broadcast_mismatch(summary: str) -> bool:
    return "Broadcast dimension mismatch" in summary


def is_dtype_mismatch(summary: str) -> bool:
    """Whether a kernel has read a tensor as another dtype than it has."""
    return "The type of data we are trying to retrieve" in summary


def raising_file(summary: str) -> str:
    """The source file that raised the error, from the tree's root. Its line holds only for that build."""
    found = re.search(r"\(at (paddle/\S+):\d+\)$", summary)
    return found[1] if found else ""


def operator_source(summary: str) -> str:
    """The kernel or shape inference file that raised the error, if one did."""
    found = _OPERATOR_SOURCE.search(summary)
    return found[1] if found else ""


@dataclass(frozen=True)
class Crash:
    frame: str = ""  # the frame that belongs to one operator
    op: str = ""  # that operator, in an eager call
    address: int | None = None  # of a memory fault


def read_crash(log: str) -> Crash:
    """From the report of Paddle's signal handler."""
    frames, summary = _frames(log), log.rpartition("C++ Traceback")[2].partition("Error Message Summary")[2]
    ops = [m[1] for frame in frames if (m := re.fullmatch(r"paddle::experimental::([a-z]\w*)", frame))]
    # The outermost kernel comes first: inner ones, such as a fill, are shared by unrelated operators.
    owners = [frame for frame in frames if re.fullmatch(r"phi::(\w+::)?\w+Kernel", frame)]
    owners += [f"paddle::experimental::{op}" for op in ops[-1:]]
    fault = re.search(r"SIGSEGV \(@(0x[0-9a-f]+)\)", summary)
    return Crash(
        owners[0] if owners else "",
        ops[-1].removesuffix("_") if ops else "",
        int(fault[1], 16) if fault else None,
    )


def stack_in(text: str) -> tuple[str, ...]:
    """The functions of phi in a crash report or a traced error, the outermost first."""
    return tuple(dict.fromkeys(frame for frame in _frames(text) if frame.startswith("phi::")))


def _frames(text: str) -> list[str]:
    _, heading, report = text.rpartition("C++ Traceback")
    stack = report.partition("Error Message Summary")[0] if heading else ""
    return [_bare(line) for line in re.findall(r"^ *\d+ +(.+)$", stack, re.MULTILINE)]


def _bare(signature: str) -> str:
    """A function's qualified name, without its return type, template arguments or parameters."""
    return (re.split(r"[<(]", signature)[0].split() or [""])[-1]


def kernels_in_log(log: str) -> list[str]:
    """The registry names of the kernels that were chosen, in order, after `process.log_kernels`."""
    return [name for pattern in _LAUNCHES for name in pattern.findall(log)]
