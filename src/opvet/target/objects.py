"""Layers and optimizers, run so that their results depend on their arguments alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle

from opvet.target.eager import Array, Tensor


def layer_of(make: Callable[[], Any], dtype: str, weights: Callable[[int, Sequence[int]], Array]) -> Any:
    """`weights` gives a parameter's values from its place and shape."""
    paddle.set_default_dtype(dtype)  # `Layer.to` breaks the recurrent layers, whose weights share one buffer
    try:
        layer = make()
    finally:
        paddle.set_default_dtype("float32")
    for k, parameter in enumerate(layer.parameters()):
        parameter.set_value(weights(k, parameter.shape).astype(dtype))
    return layer


def trained(
    make: Any, start: Tensor, rows: Tensor, steps: int, sparse: bool = False, **options: Any
) -> Tensor:
    """An embedding's table after some steps that shrink these rows of it."""
    table = paddle.create_parameter(start.shape, start.dtype)
    table.set_value(start)
    optimizer = make(parameters=[table], **options)
    for _ in range(steps):
        paddle.nn.functional.embedding(rows, table, sparse=sparse).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return table.detach()
