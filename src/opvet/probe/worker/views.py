"""What the checks that pass views share."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from opvet.probe.model import conditions
from opvet.probe.model.call import Call, TensorSpec
from opvet.probe.model.program import Layout, Output, Program

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


def require_views(lab: Lab, dtype: str, layout: Layout) -> None:
    """Builds and dtypes without stride kernels copy, and then there is nothing to test."""
    lab.reference(conditions.viewed(Program(Call("paddle.Tensor.dim", (TensorSpec((2, 2), dtype),))), layout))


def shared_cause(call: Call, viewed: list[int], result: Output) -> str:
    """Two paths serve many APIs: reading a list of integers, and writing a new dtype back into a view."""
    specs = [call.tensors[i] for i in viewed]
    if all(
        not spec.floating and re.search("shape|size|starts|ends|strides|times", spec.name) for spec in specs
    ):
        return "integer list"
    if call.on_copy and 0 in viewed and result.dtype != call.tensors[0].dtype:
        return "new dtype"
    return ""
