"""Tell the user's own code from the libraries on a stack."""

from __future__ import annotations

import linecache
import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import FrameType

from opvet.probe.model.recording import ScriptLine
from opvet.target.apis import python_paths

_LIBRARIES = (
    *(str(Path(sysconfig.get_path(name))) + os.sep for name in ("stdlib", "purelib", "platlib")),
    *(folder + os.sep for folder in [*site.getsitepackages(), site.getusersitepackages()]),
    *python_paths("paddle"),
    str(Path(__file__).parents[2]) + os.sep,  # opvet
    "<",  # such as <frozen runpy>
)


@cache
def _is_users(path: str) -> bool:
    return path == sys.argv[0] or not path.startswith(_LIBRARIES)


def users_line() -> tuple[str, int] | None:
    """The innermost one on this thread's stack."""
    frame: FrameType | None = sys._getframe()
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def origin_at(place: tuple[str, int], layer: str = "", *, makes_layer: bool = False) -> ScriptLine:
    path, line = place
    return ScriptLine(
        str(Path(path).absolute()), line, linecache.getline(path, line).strip(), layer, makes_layer
    )
