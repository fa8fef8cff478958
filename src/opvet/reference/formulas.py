"""Forward formulas that hold at any magnitude, for functions that NumPy and the elementwise rules lack.

Each has the name and the parameters of Paddle's API, and follows its documentation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.reference.unary import silu_rule

FORMULAS: dict[str, Callable[..., Any]] = {}


def _formula(function: Callable[..., Any]) -> Callable[..., Any]:
    FORMULAS[function.__name__] = function
    return function


@_formula
def logsumexp(x: Any, axis: Any = None, keepdim: Any = False) -> Any:
    return np.logaddexp.reduce(x.ravel() if axis is None else x, axis or 0, keepdims=keepdim)


@_formula
def logcumsumexp(x: Any, axis: int | None = None) -> Any:
    return np.logaddexp.accumulate(x.ravel() if axis is None else x, axis or 0)


@_formula
def log_softmax(x: Any, axis: int = -1) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@_formula
def softmax(x: Any, axis: int = -1) -> Any:
    return np.exp(log_softmax(x, axis))


@_formula
def softmax_with_cross_entropy(logits: Any, label: Any) -> Any:
    return -np.take_along_axis(log_softmax(logits), label.reshape(*logits.shape[:-1], 1), -1)


@_formula
def cross_entropy(x: Any, label: Any, weight: Any = None) -> Any:
    weights = np.ones(label.shape) if weight is None else weight[label]
    return (softmax_with_cross_entropy(x, label).reshape(label.shape) * weights).sum() / weights.sum()


@_formula
def binary_cross_entropy_with_logits(logit: Any, label: Any) -> Any:
    return np.mean(np.logaddexp(0, logit) - logit * label)


@_formula
def soft_margin_loss(x: Any, label: Any) -> Any:
    return np.mean(np.logaddexp(0, -x * label))


@_formula
def softshrink(x: Any, threshold: float = 0.5) -> Any:
    return x - np.clip(x, -threshold, threshold)


@_formula
def hardshrink(x: Any, threshold: float = 0.5) -> Any:
    return np.where(np.abs(x) <= threshold, 0, x)


@_formula
def thresholded_relu(x: Any, threshold: float = 1.0, value: float = 0.0) -> Any:
    return np.where(x <= threshold, value, x)


@_formula
def hardtanh(x: Any, min: float = -1.0, max: float = 1.0) -> Any:
    return np.clip(x, min, max)


@_formula
def hardsigmoid(x: Any, slope: float = 1 / 6, offset: float = 0.5) -> Any:
    return np.clip(x * slope + offset, 0, 1)


@_formula
def celu(x: Any, alpha: float = 1.0) -> Any:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


@_formula
def tanhshrink(x: Any) -> Any:
    return x - np.tanh(x)


@_formula
def swish(x: Any) -> Any:
    return silu_rule(x)[0]
