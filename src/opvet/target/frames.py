"""The Python behind an API: where it is defined, what it calls, and where it raises. Needs no Paddle."""

from __future__ import annotations

import dis
import inspect
import linecache
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

_LAYOUT_NAMES = {"strides", "get_strides", "offset", "_offset"}
_CHECKERS = "data_feeder.py"  # its functions raise for a caller that has listed what it allows


class PythonLine(NamedTuple):
    path: str
    line: int
    function: str
    source: str


def code_of(function: Any) -> CodeType | None:
    """Of the function under any decorators. None for what is not written in Python."""
    return getattr(inspect.unwrap(function), "__code__", None)


def definition_of(code: CodeType) -> PythonLine:
    """The line of its `def`, which comes after its decorators."""
    lines = linecache.getlines(code.co_filename)
    rest = enumerate(lines[code.co_firstlineno - 1 :], code.co_firstlineno)
    heads = (number for number, text in rest if text.split("(")[0].split()[-2:] == ["def", code.co_name])
    return _line(code, next(heads, code.co_firstlineno))


def reads_layout(code: CodeType) -> bool:
    return not _LAYOUT_NAMES.isdisjoint(code.co_names)


def raising_line(error: BaseException, home: tuple[str, ...]) -> PythonLine | None:
    """Where Python code under one of the paths in `home` raised. None if the error came out of C++."""
    frames = list(traceback.walk_tb(error.__traceback__))
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return None
    for frame, number in reversed(frames):
        path = frame.f_code.co_filename
        if path.startswith(home) and not path.endswith(_CHECKERS):
            return _line(frame.f_code, number)
    return None


class CallWatch:
    """A profile function for one call of an API. `on_method` hears of each C++ method of a tensor."""

    def __init__(
        self, code: CodeType | None, home: tuple[str, ...], tensor: type, on_method: Callable[[str], None]
    ) -> None:
        self._code, self._home, self._tensor, self._on_method = code, home, tensor, on_method
        self._has_run = False
        self._holder: CodeType | None = None
        self._callees: set[CodeType] = set()

    def __call__(self, frame: FrameType, event: str, called: Any) -> None:
        if not frame.f_code.co_filename.startswith(self._home):
            return
        if event == "c_call" and isinstance(getattr(called, "__self__", None), self._tensor):
            self._on_method(called.__name__)
        elif event == "call" and frame.f_code is self._code:
            self._has_run = True
        elif event == "call" and frame.f_back and frame.f_back.f_code is self._code:
            self._callees.add(frame.f_code)
        elif event == "call" and not self._has_run and self._closes_over_api(frame):
            self._holder = frame.f_code

    def _closes_over_api(self, frame: FrameType) -> bool:
        held = (frame.f_locals.get(name) for name in frame.f_code.co_freevars)
        return any(inspect.isfunction(each) and code_of(each) is self._code for each in held)

    @property
    def delegate(self) -> PythonLine | None:
        """The private function beside the API, if that is all that the API called."""
        own_file = self._code and self._code.co_filename
        private = [each for each in self._callees if each.co_name[0] == "_" and each.co_filename == own_file]
        return definition_of(private[0]) if private and len(self._callees) == 1 else None

    @property
    def diverter(self) -> PythonLine | None:
        """The innermost decorator that was called, if the API's own function never was."""
        return definition_of(self._holder) if self._holder and not self._has_run else None


def _line(code: CodeType, number: int) -> PythonLine:
    return PythonLine(
        code.co_filename, number, code.co_name, linecache.getline(code.co_filename, number).rstrip()
    )
