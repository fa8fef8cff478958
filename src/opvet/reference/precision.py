"""Rounding to Paddle's dtypes, and the sum that undoes a broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def to_double(values: Any) -> Any:
    """`values` as a float64 or complex128 array, so that the reference adds no rounding of its own."""
    return np.asarray(values, np.complex128 if np.iscomplexobj(values) else np.float64)


def round_to_dtype(values: Any, dtype: str) -> Any:
    """Cast as a tensor would. NumPy has no bfloat16, so that gives float32 holding bfloat16's values."""
    values = np.asarray(values)
    if np.iscomplexobj(values) and dtype != "bool" and not dtype.startswith("complex"):
        values = values.real
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return values.astype(dtype)
        single = values.astype(np.float32)
    bits = single.reshape(-1).view(np.uint32)
    nearest_even = (bits + np.uint32(0x7FFF) + ((bits >> 16) & np.uint32(1))) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(single), single, nearest_even.view(np.float32).reshape(single.shape))


def sum_to_shape(gradient: Any, shape: Sequence[int]) -> Any:
    """The gradient of an operand of `shape`, given the gradient of its broadcast."""
    aligned = ((1,) * gradient.ndim + tuple(shape))[len(shape) :]
    spread = tuple(axis for axis, size in enumerate(aligned) if size != gradient.shape[axis])
    return np.asarray(gradient.sum(axis=spread, keepdims=True)).reshape(tuple(shape))
