"""A user's own operator, and the calls to start from."""

import os
from dataclasses import replace
from pathlib import Path

from opvet.errors import OpvetError
from opvet.probe.calls.notation import parse_call
from opvet.probe.model.call import Call


class CustomOp:
    """A function of tensors in a Python file, and example calls of it.

        CustomOp("my_ops.py", "leaky(float32[3, 4], slope=0.1)")

    Only workers import the file, so a crash in the op cannot take down the caller.
    """

    def __init__(self, file: str | os.PathLike[str], *examples: str) -> None:
        path = Path(file).absolute()
        if path.suffix != ".py" or not path.is_file():
            raise OpvetError(f"{file} is not a Python file; give the module that loads or defines the op")
        if not examples:
            raise OpvetError(f"give an example call of the op in {file}, such as 'relu(float32[3, 4])'")
        self.file = str(path)
        self.calls = tuple(self._call(example) for example in examples)

    def _call(self, example: str) -> Call:
        call = parse_call(example)
        if not call.api.isidentifier() or not call.tensors:
            raise OpvetError(f"{example!r} must call a function of {self.file} by name, with a tensor")
        if call.inner_calls:
            raise OpvetError(f"cannot read the call {example!r}: its arguments must be dense tensors or data")
        return replace(call, api=f"{self.file}:{call.api}")
