"""A call that a user's script makes, as data: first its form alone, and then with its tensors' values."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.model.call import DTYPES, MOST_LITERAL_VALUES, Call, CurrentPlace, DType, TensorSpec
from opvet.probe.worker.live_values import bare_spec, plain
from opvet.target import eager, watch

_MASKING = -9999  # below it, a value is an attention mask's minus infinity, and no end of a range


def form_of(api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, list[Any]]:
    """The call, and its tensors or arrays in order. Raises TypeError for an argument that it cannot hold."""
    tensors: list[Any] = []
    is_tracked = watch.tracks_gradients()

    def spec_of(tensor: Any) -> TensorSpec:
        spec = bare_spec(tensor)
        if spec.size and not eager.is_allocated(tensor):  # such as the state that an RNN is about to fill
            tensors.append(np.zeros(1))
            return replace(spec, shape=(1,))
        tensors.append(tensor)
        wants = is_tracked and spec.floating and not tensor.stop_gradient
        return replace(spec, strides=eager.strides_of(tensor) if spec.size else None, wants_gradient=wants)

    def data(value: Any) -> Any:
        if isinstance(value, (list, tuple, range)):
            return (tuple if isinstance(value, tuple) else list)(map(data, value))
        if isinstance(value, slice):
            return slice(*(None if n is None else int(n) for n in (value.start, value.stop, value.step)))
        if isinstance(value, np.ndarray) and value.dtype.name in DTYPES:
            tensors.append(value)
            return TensorSpec(value.shape, value.dtype.name)
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return DType(np.dtype(value).name)
        return CurrentPlace() if eager.is_place(value) else plain(value, spec_of)

    positional = data(args)
    keywords = {name: data(value) for name, value in kwargs.items() if name not in ("name", "out")}
    return Call(api, positional, keywords, is_recorded=True), tensors


def with_values(call: Call, tensors: list[Any]) -> Call:
    """Reals keep their range. Integers keep their first values, since indices and labels must stay valid."""
    return call.with_tensors([_with_values(spec, tensor) for spec, tensor in zip(call.tensors, tensors)])


def _with_values(spec: TensorSpec, tensor: Any) -> TensorSpec:
    if not spec.size:
        return spec
    values = np.real(eager.values_of(tensor) if eager.is_tensor(tensor) else tensor).ravel()
    if not spec.floating:
        first = values[:MOST_LITERAL_VALUES].astype("int64").tolist()
        return replace(spec, values=tuple(first), low=int(values.min()), high=int(values.max()))
    ordinary = values[np.isfinite(values) & (values > _MASKING)]
    # Such as a learning rate or a state of zeros. Weights of one value will be trained, or loaded.
    if (values == values[0]).all() and not (spec.wants_gradient or watch.is_weight(tensor)):
        return replace(spec, values=(float(values[0]),), low=0, high=1)
    if not ordinary.size:
        return spec
    return replace(spec, low=float(f"{ordinary.min():.4g}"), high=float(f"{ordinary.max():.4g}"))
