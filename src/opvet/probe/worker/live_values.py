"""The arguments of a running call, as data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.probe.model.call import DTYPES, DType, TensorSpec
from opvet.target import eager


def plain(value: Any, spec_of: Callable[[Any], TensorSpec]) -> Any:
    """Raises TypeError for what a call cannot hold."""
    if eager.is_tensor(value):
        return spec_of(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or value is Ellipsis or type(value) in (bool, int, float, complex, str):
        return value
    if eager.is_dtype(value):
        return DType(eager.dtype_name(value))
    raise TypeError(f"a {type(value).__name__} is not plain data")


def bare_spec(tensor: Any) -> TensorSpec:
    dtype = eager.dtype_name(tensor.dtype)
    if dtype not in DTYPES or not tensor.is_dense():
        raise TypeError(f"a {dtype} or sparse tensor is not supported")
    return TensorSpec(tuple(tensor.shape), dtype)
