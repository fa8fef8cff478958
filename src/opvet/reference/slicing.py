"""Strided slice and `set_value`, the operator behind item assignment. Bounds clamp as Python's do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.reference.precision import round_to_dtype, sum_to_shape, to_double


def slice_index(
    rank: int,
    axes: Sequence[int],
    starts: Sequence[int | None],
    ends: Sequence[int | None],
    strides: Sequence[int],
    decrease_axes: Sequence[int] = (),
) -> tuple[Any, ...]:
    """The index that these attributes mean. An axis in `decrease_axes` is dropped, as in `x[start]`."""
    if not len(axes) == len(starts) == len(ends) == len(strides):
        raise ValueError("axes, starts, ends and strides must have the same length")
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) != len(axes):
        raise ValueError(f"axes {list(axes)} are not distinct axes of a tensor of rank {rank}")
    if 0 in strides:
        raise ValueError("a stride cannot be 0")
    index: list[Any] = [slice(None)] * rank
    for axis, start, end, stride in zip(axes, starts, ends, strides):
        index[axis] = start if axis in decrease_axes else slice(start, end, stride)
    return tuple(index)


def strided_slice_forward(x: Any, **attributes: Any) -> Any:
    """A copy of the slice, in the dtype of `x`. The attributes are those of `slice_index`."""
    return np.array(x[slice_index(x.ndim, **attributes)])


def strided_slice_backward(x: Any, out_grad: Any, **attributes: Any) -> Any:
    """The gradient of `x`: zero outside the slice, and so zero everywhere when the slice is empty."""
    x_grad = np.zeros(x.shape, np.asarray(out_grad).dtype)
    x_grad[slice_index(x.ndim, **attributes)] = out_grad
    return x_grad


def set_value_forward(x: Any, value: Any, dtype: str | None = None, **attributes: Any) -> Any:
    """A copy of `x` with `value` broadcast into the slice.

    The rule for mixed precision: the target keeps its dtype, only the value is rounded, and elements
    outside the slice keep every bit. `dtype` names the target's dtype where NumPy lacks it (bfloat16).
    """
    out = np.array(x)
    out[(*slice_index(out.ndim, **attributes), ...)] = round_to_dtype(value, dtype or out.dtype.name)
    return out


def set_value_backward(
    value: Any, out_grad: Any, value_dtype: str | None = None, **attributes: Any
) -> tuple[Any, Any]:
    """The gradients of the target and of the value, each in its own dtype.

    A value that was written nowhere, because the slice is empty, gets zeros.
    """
    value, x_grad = np.asarray(value), np.array(out_grad)
    index = slice_index(x_grad.ndim, **attributes)
    value_grad = sum_to_shape(to_double(x_grad[index]), value.shape)
    value_grad = round_to_dtype(value_grad, value_dtype or value.dtype.name)
    x_grad[index] = 0
    return x_grad, value_grad
