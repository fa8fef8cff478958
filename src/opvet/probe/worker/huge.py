"""Tensors past 2^31 elements that cost almost no memory. Repro scripts copy these."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import paddle

from opvet.probe.worker.kit import Array, Tensor


def planted(small: Array, shape: list[int]) -> Array:
    """Zeros that end in `small`. The system gives no memory to pages that are never written."""
    array = np.zeros(shape, small.dtype)
    corner = tuple(slice(-min(pair), None) for pair in zip(small.shape, shape))
    array[corner] = small[corner]
    return array


def wrap(array: Array, trainable: bool = False) -> Tensor:
    tensor = paddle.base.core.eager.Tensor(value=array, place=paddle.CPUPlace(), zero_copy=True)
    if paddle.get_device() != "cpu":
        tensor = tensor.to(paddle.get_device())
    tensor.stop_gradient = not trainable
    return tensor


def corners(tensor: Tensor, long: list[int]) -> Array:
    """The first and last few elements along each long axis, read without any Paddle op."""
    tensor = tensor if tensor.place.is_cpu_place() else tensor.cpu()
    dtype = np.dtype(str(tensor.dtype).rpartition(".")[2])
    first = np.frombuffer(memoryview((ctypes.c_char * dtype.itemsize).from_address(tensor.data_ptr())), dtype)
    whole = np.lib.stride_tricks.as_strided(
        first, tensor.shape, [s * dtype.itemsize for s in tensor.get_strides()]
    )
    picks: list[Any] = [[0, -3, -2, -1] if axis in long else range(n) for axis, n in enumerate(tensor.shape)]
    return np.array(whole[np.ix_(*picks)])
