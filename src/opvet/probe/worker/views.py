"""Tensors that hold given values in an unusual memory layout. Repro scripts copy these."""

from __future__ import annotations

import re

import numpy as np
import paddle

from opvet.probe.worker.arrays import array_for
from opvet.probe.worker.case import Call, TensorSpec
from opvet.probe.worker.kit import Array, Tensor

LAYOUTS = ("transposed", "stepped", "offset")


def differs_when(layout: str, spec: TensorSpec) -> bool:
    """Whether a tensor of this shape can lie otherwise in memory than a fresh one."""
    long_axes = sum(size > 1 for size in spec.shape)
    return spec.size > 0 and long_axes >= {"transposed": 2, "stepped": 1, "offset": 0}[layout]


def shared_cause(call: Call, viewed: list[int], results: list[Array]) -> str:
    """Two paths serve many APIs: reading a list of integers, and writing a new dtype back into a view."""
    specs = [call.tensors[i] for i in viewed]
    if all(
        not spec.floating and re.search("shape|size|starts|ends|strides|times", spec.name) for spec in specs
    ):
        return "integer list"
    if call.on_copy and 0 in viewed and results[0].dtype != array_for(call.tensors[0], 0).dtype:
        return "new dtype"
    return ""


def view_of(array: Array, layout: str) -> tuple[Tensor, Tensor]:
    """A view that equals `array`, and the tensor that it looks into."""
    other = np.where(array == 1, 0, 1).astype(array.dtype)
    if layout == "transposed":
        base = paddle.to_tensor(array.T.copy())
        return base.transpose(list(range(array.ndim))[::-1]), base
    if layout == "stepped":
        base = paddle.to_tensor(np.stack([array, other], -1))
        return base[..., 0], base
    base = paddle.to_tensor(np.stack([other, array]))
    return base[1], base


def can_view(array: Array, layout: str) -> bool:
    """Builds and dtypes without stride kernels copy, and then there is nothing to test."""
    try:
        view, base = view_of(array, layout)
        return bool(view._is_shared_buffer_with(base)) and view.numpy().tobytes() == array.tobytes()
    except Exception:
        return False
