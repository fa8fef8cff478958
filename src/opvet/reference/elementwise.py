"""Forward and backward of an elementwise operator, from its rule.

A rule takes the operator's inputs and attributes, and returns its value followed by its derivative
by each input. The rules are in `unary` and `binary`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.reference.precision import sum_to_shape, to_double


def elementwise_forward(rule: Callable[..., Any], inputs: Sequence[Any], **attributes: Any) -> Any:
    """The operator's value, in double precision."""
    with np.errstate(all="ignore"):
        return np.asarray(rule(*map(to_double, inputs), **attributes)[0])


def elementwise_backward(
    rule: Callable[..., Any], inputs: Sequence[Any], out_grad: Any, **attributes: Any
) -> list[Any]:
    """The gradient of each input: the incoming gradient times the *conjugate* of the derivative."""
    gradients = []
    with np.errstate(all="ignore"):
        value, *derivatives = rule(*map(to_double, inputs), **attributes)
        incoming = np.broadcast_to(to_double(out_grad), np.shape(value))
        for operand, derivative in zip(inputs, derivatives):
            gradient = sum_to_shape(incoming * np.conj(derivative), np.shape(operand))
            gradients.append(gradient.astype(np.complex128) if np.iscomplexobj(operand) else gradient.real)
    return gradients
