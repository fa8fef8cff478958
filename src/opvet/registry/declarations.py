"""What Paddle's CMake makes of a source file.

CMake finds a file's first registration with a regular expression, blind to comments, macro definitions
and `#if`, and declares that kernel. The declaration is what pulls the file out of a static library.
"""

import re
from typing import NamedTuple

from opvet.registry.folders import is_test_path
from opvet.source.file import SourceFile

SWITCH = "REDUCE_INFERENCE_LIB_SIZE"
SWITCH_FILE = "cmake/phi.cmake"

_ARGUMENTS = r"\(\s*([a-z0-9_]*),[\[\s\\/]*([a-z0-9_]*)\]?[\s\\]*([a-zA-Z_]*),[\s\\]*([A-Z_]*)"
# kernel_declare in cmake/phi.cmake takes one for each file.
_PHI = re.compile(
    rf"(PD_REGISTER_KERNEL(?:_FOR_ALL_DTYPE|_FOR_ALL_BACKEND_DTYPE(?:_EXCEPT_CUSTOM)?)?){_ARGUMENTS}"
)
# find_phi_register in cmake/operators.cmake takes one for each macro.
_FLUID = [
    re.compile(f"({macro}){_ARGUMENTS}")
    for macro in ("PD_REGISTER_KERNEL", "PD_REGISTER_KERNEL_FOR_ALL_DTYPE", "PD_REGISTER_STRUCT_KERNEL")
]

Key = tuple[str, str, str]  # name, backend, layout


class CMakeMatch(NamedTuple):
    key: Key
    macro: str
    start: int


def patterns(file_name: str) -> list[re.Pattern[str]]:
    """The expressions that CMake tries on a file."""
    return _FLUID if "fluid/operators/" in file_name else [_PHI]


def declaration(pattern: re.Pattern[str], text: str, start: int = 0) -> CMakeMatch | None:
    if not (match := pattern.search(text, start)):
        return None
    macro, name, comment, second, third = match.groups()
    second = comment.removeprefix("cuda_only") + second
    key = (name, "CPU", second) if "ALL_BACKEND" in macro else (name, second, third)
    return CMakeMatch(key, macro, match.start())


def upstream_drops(file: SourceFile) -> bool | None:
    """Whether the switch leaves the file undeclared, and so out of the library. None if it never sees it."""
    if file.is_header or is_test_path(file.name) or patterns(file.name) is _FLUID:
        return None
    return "_grad," in match[0] if (match := _PHI.search(file.written)) else None
