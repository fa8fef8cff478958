"""Turn an API's name into its callable, and a call into a function of its tensors."""

from __future__ import annotations

import fcntl
import importlib
import sys
from functools import cache, reduce
from pathlib import Path
from typing import Any

import paddle

from opvet.probe.worker.case import Call, DType, map_leaves
from opvet.probe.worker.kit import Function


@cache
def resolve(api: str) -> Any:
    """`paddle.a.b`, or `FILE.py:name` for a user's own op. Raises AttributeError where there is none."""
    if ":" in api:
        path, _, name = api.rpartition(":")
        return getattr(load_file(path), name)
    found = reduce(getattr, api.split(".")[1:], paddle)
    if api.startswith("paddle.Tensor.") and not callable(found):
        return lambda tensor: getattr(tensor, api.rpartition(".")[2])
    return found


@cache
def load_file(path: str) -> Any:
    sys.path.insert(0, str(Path(path).parent))
    with Path(path).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # importing may build the op, which two workers must not do at once
        return importlib.import_module(Path(path).stem)


def bind(call: Call) -> Function:
    """`call` as a function of its tensors. notation.py's `call_source` writes the same as text."""
    function = resolve(call.api)
    method = call.api.rpartition(".")[2] if call.api.startswith("paddle.Tensor.") else ""

    def bound_call(*tensors: Any) -> Any:
        if call.reseed:
            paddle.seed(call.seed)
        if call.on_copy:
            tensors = (tensors[0].clone(), *tensors[1:])
        args, kwargs = call.fill(list(tensors))
        args = map_leaves(args, _live)
        kwargs = {name: map_leaves(value, _live) for name, value in kwargs.items()}
        if not method:
            result = function(*args, **kwargs)
        else:
            # Looked up on the object, which in a static program is not a paddle.Tensor.
            member = getattr(args[0], method)
            result = member(*args[1:], **kwargs) if callable(member) else member
        return tensors[0] if result is None else result

    return bound_call


def _live(value: Any) -> Any:
    return getattr(paddle, value.name) if isinstance(value, DType) else value
