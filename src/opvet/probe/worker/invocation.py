"""Make a call on live tensors: a function, a method, a layer or an optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opvet.probe.model.arrays import (
    layer_weights,
)
from opvet.probe.model.call import (
    TRAINING_STEPS,
    Call,
    CurrentPlace,
    DType,
    Inner,
    is_layer,
    is_optimizer,
    map_leaves,
)
from opvet.target import eager, objects
from opvet.target.apis import resolve


def invoke(call: Call, tensors: Sequence[Any]) -> Any:
    args, kwargs = call.fill(list(tensors))
    args = map_leaves(args, live, _result_of)
    kwargs = {name: map_leaves(value, live, _result_of) for name, value in kwargs.items()}
    if call.is_sparse:
        eager.forget_launched_kernels()  # making a sparse tensor checks its indices with dense kernels
    if call.is_method:
        # Looked up on the object, which in a static program is not a paddle.Tensor.
        member = getattr(args[0], call.api.rpartition(".")[2])
        result = member(*args[1:], **kwargs) if callable(member) else member
    elif is_layer(call.api):
        dtype = call.tensors[call.data_inputs[0]].dtype
        result = objects.layer_of(lambda: resolve(call.api)(**kwargs), dtype, layer_weights)(*args)
    elif is_optimizer(call.api):
        result = objects.trained(resolve(call.api), args[0], args[1], TRAINING_STEPS, **kwargs)
    else:
        result = resolve(call.api)(*args, **kwargs)
    return result.to_dense() if call.densified else result


def _result_of(inner: Inner) -> Any:
    return resolve(inner.api)(*inner.args, **inner.kwargs)


def live(value: Any) -> Any:
    if isinstance(value, CurrentPlace):
        return eager.current_place()
    return eager.live_dtype(value.name) if isinstance(value, DType) else value
