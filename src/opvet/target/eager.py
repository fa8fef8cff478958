"""Paddle's eager mode: arrays to tensors and back, views, backward, and what is switched on around a call."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import paddle

Array = Any
Tensor = Any
Indices = tuple[int, ...]
TENSOR_TYPE = paddle.Tensor


def is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.Tensor)


def is_dtype(value: Any) -> bool:
    return isinstance(value, (type(paddle.float32), paddle.base.core.VarDesc.VarType))


def is_place(value: Any) -> bool:
    return type(value).__name__.endswith("Place") and type(value).__module__.startswith("paddle")


def live_dtype(name: str) -> Any:
    return getattr(paddle, name)


def current_place() -> Any:
    return paddle.framework._current_expected_place()


@cache
def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2].lower().replace("uint16", "bfloat16")


def stored(array: Array, dtype: str) -> Array:
    """As Paddle takes it. bfloat16 is float32 in opvet's arrays, and uint16 in Paddle's."""
    return np.array(array.view("uint32") >> 16, "uint16") if dtype == "bfloat16" else array


def widened(array: Array) -> Array:
    """The reverse of `stored`."""
    return np.array(array.astype("uint32") << 16).view("float32") if array.dtype == "uint16" else array


def tensor_of(array: Array, wants_gradient: bool = False) -> Tensor:
    return paddle.to_tensor(array, stop_gradient=not wants_gradient)


def borrowing(array: Array, wants_gradient: bool) -> Tensor:
    """A tensor in the array's own memory, whose untouched pages cost nothing."""
    tensor = paddle.base.core.eager.Tensor(value=array, place=paddle.CPUPlace(), zero_copy=True)
    if paddle.get_device() != "cpu":
        tensor = tensor.to(paddle.get_device())
    tensor.stop_gradient = not wants_gradient
    return tensor


def view_into(base: Tensor, layout: str) -> Tensor:
    if layout == "transposed":
        return base.transpose(list(range(base.ndim))[::-1])
    return base[..., 0] if layout == "stepped" else base[1]


def shares_memory(view: Tensor, base: Tensor) -> bool:
    return bool(view._is_shared_buffer_with(base))


def leaf(tensor: Tensor) -> Tensor:
    """The same memory, as a tensor that collects its own gradient."""
    tensor = tensor.detach()
    tensor.stop_gradient = False
    return tensor


def flattened(result: Any, path: Indices = ()) -> dict[Indices, Any]:
    """Each output of a call, by the indices that lead to it."""
    if not isinstance(result, (list, tuple)) or _is_numbers(result):
        return {path: result}
    outputs: dict[Indices, Any] = {}
    for index, item in enumerate(result):
        if item is not None:
            outputs.update(flattened(item, (*path, index)))
    return outputs


def _is_numbers(items: Any) -> bool:
    """Nested lists of numbers, as from `tolist`, are one output however long they are."""
    if isinstance(items, (list, tuple)):
        return bool(items) and all(map(_is_numbers, items))
    return isinstance(items, (int, float, complex))


def strides_of(tensor: Tensor) -> tuple[int, ...] | None:
    """None where it is contiguous."""
    return None if tensor.is_contiguous() else tuple(tensor.get_strides())


def is_allocated(tensor: Tensor) -> bool:
    return bool(tensor._is_initialized())


def values_of(tensor: Tensor) -> Array:
    return widened(
        np.array(tensor.numpy())
    )  # copied now, since a view with wrong strides faults when it is read


def mapped(tensor: Tensor) -> Array:
    """A huge tensor's memory as an array, with no copy and no Paddle op."""
    tensor = tensor if tensor.place.is_cpu_place() else tensor.cpu()
    dtype = np.dtype(dtype_name(tensor.dtype))
    memory = (ctypes.c_char * dtype.itemsize).from_address(tensor.data_ptr())
    vars(memory)["owner"] = tensor
    strides = [stride * dtype.itemsize for stride in tensor.get_strides()]
    return np.lib.stride_tricks.as_strided(np.frombuffer(memoryview(memory), dtype), tensor.shape, strides)


def gradient_for(output: Tensor, values: Array) -> Tensor:
    if 0 in values.shape:  # some builds give an empty array another shape as they convert it
        return paddle.zeros(output.shape, output.dtype)
    return paddle.to_tensor(values, dtype=output.dtype)


def backward(outputs: Sequence[Tensor], incoming: Sequence[Tensor] | None) -> None:
    paddle.autograd.backward(outputs, incoming)


def gradients_of_squares(outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """They have gradients in turn. The square makes the incoming gradient depend on the inputs too."""
    return list(paddle.grad([(output * output).sum() for output in outputs], inputs, create_graph=True))


def track_gradients() -> None:
    """An error inside a grad node leaves that switched off, and no later result would have a gradient."""
    paddle.set_grad_enabled(True)


def seed(number: int) -> None:
    paddle.seed(number)


def random_state() -> Any:
    return paddle.get_rng_state("cpu")[0].__getstate__()


def synchronize() -> None:
    paddle.device.synchronize()


@contextlib.contextmanager
def flags_set(flags: dict[str, Any]) -> Iterator[None]:
    before = paddle.get_flags(list(flags))
    paddle.set_flags(flags)
    try:
        yield
    finally:
        paddle.set_flags(before)


def trace_errors() -> None:
    """From now on an error from C++ holds its stack."""
    paddle.set_flags({"FLAGS_call_stack_level": 2})


def keep_whole(ops: Sequence[str]) -> None:
    """From now on these ops are not decomposed, and nor are their backward ops."""
    forward = {op.removesuffix("_grad") for op in ops}
    paddle.base.core._set_prim_backward_blacklist(*(f"{op}_grad" for op in forward))
    with contextlib.suppress(ValueError):  # Paddle 2 has no such flag
        paddle.set_flags({"FLAGS_prim_forward_blacklist": ";".join(f"pd_op.{op}" for op in forward)})


def auto_cast(level: str, dtype: str, promote: bool) -> Any:
    return paddle.amp.auto_cast(level=level, dtype=dtype, use_promote=promote)


def under_to_static(call: Callable[..., Any], tensors: list[Tensor]) -> Any:
    def program(tensors):  # type: ignore[no-untyped-def]  # to_static compiles its source
        return call(*tensors)

    paddle.jit.not_to_static(call)
    return paddle.jit.to_static(program, full_graph=True)(tensors)


def forget_launched_kernels() -> None:
    paddle.base.core.clear_low_precision_op_list()


def launched_kernels() -> tuple[str, ...]:
    """The forward kernels since `forget_launched_kernels`, by Paddle's op counter. Cheap, but not exact."""
    return tuple(sorted(map(_phi_name, paddle.base.core.get_low_precision_op_list())))


@cache
def _phi_name(legacy: str) -> str:
    name = paddle.base.core._get_phi_kernel_name(legacy)
    return legacy if name == "deprecated" else str(name)
