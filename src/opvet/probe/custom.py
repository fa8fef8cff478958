"""A user's own operator, and the calls to start from."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.calls.notation import parse_call
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.call import Call
from opvet.probe.model.death import BY_LIMIT
from opvet.probe.model.requests import TryExample
from opvet.probe.model.settings import NEEDS_MEMORY, NEEDS_TIME


class CustomOp:
    """A function of tensors in a Python file, and example calls of it.

        CustomOp("my_ops.py", "leaky(float32[3, 4], slope=0.1)")

    `reference` names a function of the same meaning in NumPy or in plain Paddle: `NAME` in that file, or
    `FILE.py:NAME`. By default it is the file's `leaky_reference` for `leaky`, if there is one.

    Only workers import the files, so a crash in the op cannot take down the caller.
    """

    def __init__(self, file: str | os.PathLike[str], *examples: str, reference: str | None = None) -> None:
        self.file = _module(file, "loads or defines the op")
        if not examples:
            raise OpvetError(f"give an example call of the op in {file}, such as 'relu(float32[3, 4])'")
        self.examples = examples
        self.calls = tuple(self._call(example) for example in examples)
        self.reference = "" if reference is None else self._reference(reference)

    @property
    def files(self) -> list[str]:
        return list(filter(None, [self.file, self.reference.rpartition(":")[0]]))

    def _call(self, example: str) -> Call:
        call = parse_call(example)
        is_named = all(map(str.isidentifier, call.api.split("."))) and not call.api.startswith("paddle.")
        if not is_named or not call.tensors:
            raise OpvetError(f"{example!r} must call a function of {self.file} by name, with a tensor")
        if call.inner_calls:
            raise OpvetError(f"cannot read the call {example!r}: its arguments must be dense tensors or data")
        return replace(call, api=f"{self.file}:{call.api}")

    def _reference(self, reference: str) -> str:
        if not isinstance(reference, str):
            raise TypeError("reference is a function's name, since it runs in another process")
        file, _, name = reference.rpartition(":")
        if not name.isidentifier():
            raise OpvetError(f"the reference {reference!r} must be NAME or FILE.py:NAME")
        return f"{_module(file, 'defines the reference') if file else self.file}:{name}"


def _module(file: str | os.PathLike[str], job: str) -> str:
    path = Path(file).absolute()
    if path.suffix != ".py" or not path.is_file():
        raise OpvetError(f"{file} is not a Python file; give the module that {job}")
    return str(path)


def require_examples_run(worker: Worker, op: CustomOp, emit: Callable[[Any], None]) -> None:
    """An example that is never run would leave its op looking clean."""
    for example, call in zip(op.examples, op.calls, strict=True):
        try:
            problem = worker.ask(TryExample(call, op.reference))
        except Death as death:
            problem = _problem_in(death)
        if problem:
            raise OpvetError(f"cannot check the example {example}: {problem}")


def _problem_in(death: Death) -> str:
    """Empty where the op itself has died, which the checks go on to report."""
    if death.kind == "killed":
        return ""
    if death.note.trial is None:
        return f"its reference ends the process: {death.last_words}"
    if death.kind in BY_LIMIT and death.note.trial.program.huge:
        return NEEDS_TIME if death.kind == "hang" else NEEDS_MEMORY
    return ""
