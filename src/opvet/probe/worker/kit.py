"""What the checks' oracles are made of. Repro scripts copy these definitions, so keep each one small."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle

Array = Any
Tensor = Any
Function = Callable[..., Any]


class Defect(AssertionError):
    """Arguments: the fault, what happened, what was expected, and maybe a cause that other APIs share."""


def poison_memory(byte: int) -> None:
    """Make glibc fill fresh memory (M_PERTURB), so that a value never written stands out."""
    getattr(ctypes.pythonapi, "mallopt", max)(-6, byte)


def bfloat16(array: Array) -> Array:
    """Paddle reads a uint16 array as bfloat16."""
    return np.array(np.asarray(array, "float32").view("uint32") >> 16, "uint16")


def tensors_of(inputs: Sequence[Array], wrt: Sequence[int] = ()) -> list[Tensor]:
    return [paddle.to_tensor(array, stop_gradient=i not in wrt) for i, array in enumerate(inputs)]


def outputs_of(result: Any) -> list[Tensor]:
    if isinstance(result, (list, tuple)):
        return [output for item in result if item is not None for output in outputs_of(item)]
    return [result if hasattr(result, "stop_gradient") else paddle.to_tensor(result)]


def values_of(tensor: Tensor) -> Array:
    array = np.array(tensor)
    return (array.astype("uint32") << 16).view("float32") if tensor.dtype == paddle.bfloat16 else array


def evaluate(call: Function, inputs: Sequence[Array]) -> list[Array]:
    return [values_of(output) for output in outputs_of(call(*tensors_of(inputs)))]


def weights_for(output: Tensor) -> Tensor:
    """An incoming gradient whose elements all differ."""
    if 0 in output.shape:  # some builds give an empty array another shape as they convert it
        return paddle.zeros(output.shape, output.dtype)
    steps = np.arange(1.0, 1 + np.prod(output.shape)).reshape(output.shape)
    weights = np.exp(1j * steps) if output.is_complex() else np.cos(steps)
    return paddle.to_tensor(np.asarray(weights), dtype=output.dtype)


def differentiable(outputs: Sequence[Tensor]) -> list[Tensor]:
    return [o for o in outputs if not o.stop_gradient and (o.is_floating_point() or o.is_complex())]


def backward(outputs: Sequence[Tensor], weigh: Function = weights_for) -> None:
    outputs = differentiable(outputs)
    paddle.autograd.backward(outputs, [weigh(output) for output in outputs])


def weights_of(call: Function, inputs: Sequence[Array], wrt: Sequence[int]) -> dict[int, Array]:
    """The incoming gradient of each output that has one, by its position."""
    outputs = outputs_of(call(*tensors_of(inputs, wrt)))
    return {k: values_of(weights_for(o)) for k, o in enumerate(outputs) if wrt and differentiable([o])}


def gradients_of(tensors: Sequence[Tensor], wrt: Sequence[int]) -> list[Array]:
    """No gradient counts as zeros."""
    return [
        np.zeros(tensors[i].shape) if tensors[i].grad is None else values_of(tensors[i].grad) for i in wrt
    ]


def require_same(fault: str, got: Sequence[Array], want: Sequence[Array], tolerance: float = 1e-3) -> None:
    shapes = [[list(np.shape(array)) for array in side] for side in (got, want)]
    if shapes[0] != shapes[1]:
        raise Defect(fault, f"shapes {shapes[0]}", f"shapes {shapes[1]}")
    for a, b in zip(map(np.ravel, got), map(np.ravel, want)):
        wrong = ~np.isclose(a, b, tolerance, tolerance, equal_nan=True)
        if wrong.any():
            raise Defect(
                fault, f"{a[wrong][:4]} at flat index {np.flatnonzero(wrong)[:4]}", f"{b[wrong][:4]}"
            )
