"""Rules of the elementwise operators with one input: (value, derivative), named after Paddle's API.

For a real function of complex input, such as `abs`, the derivative is twice the Wirtinger derivative,
so that one backward formula serves all. At a kink, a rule picks one valid slope.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def square_rule(x: Any) -> tuple[Any, ...]:
    return x * x, 2 * x


def sqrt_rule(x: Any) -> tuple[Any, ...]:
    return np.sqrt(x), 0.5 / np.sqrt(x)


def rsqrt_rule(x: Any) -> tuple[Any, ...]:
    return 1 / np.sqrt(x), -0.5 / (x * np.sqrt(x))


def reciprocal_rule(x: Any) -> tuple[Any, ...]:
    return 1 / x, -1 / (x * x)


def neg_rule(x: Any) -> tuple[Any, ...]:
    return -x, -1


def scale_rule(
    x: Any, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> tuple[Any, ...]:
    return (x * scale + bias if bias_after_scale else (x + bias) * scale), scale


def exp_rule(x: Any) -> tuple[Any, ...]:
    return np.exp(x), np.exp(x)


def expm1_rule(x: Any) -> tuple[Any, ...]:
    return np.expm1(x), np.exp(x)


def log_rule(x: Any) -> tuple[Any, ...]:
    return np.log(x), 1 / x


def log2_rule(x: Any) -> tuple[Any, ...]:
    return np.log2(x), 1 / (x * math.log(2))


def log10_rule(x: Any) -> tuple[Any, ...]:
    return np.log10(x), 1 / (x * math.log(10))


def log1p_rule(x: Any) -> tuple[Any, ...]:
    return np.log1p(x), 1 / (1 + x)


def sin_rule(x: Any) -> tuple[Any, ...]:
    return np.sin(x), np.cos(x)


def cos_rule(x: Any) -> tuple[Any, ...]:
    return np.cos(x), -np.sin(x)


def tan_rule(x: Any) -> tuple[Any, ...]:
    return np.tan(x), 1 / np.cos(x) ** 2


def asin_rule(x: Any) -> tuple[Any, ...]:
    return np.arcsin(x), 1 / np.sqrt(1 - x * x)


def acos_rule(x: Any) -> tuple[Any, ...]:
    return np.arccos(x), -1 / np.sqrt(1 - x * x)


def atan_rule(x: Any) -> tuple[Any, ...]:
    return np.arctan(x), 1 / (1 + x * x)


def sinh_rule(x: Any) -> tuple[Any, ...]:
    return np.sinh(x), np.cosh(x)


def cosh_rule(x: Any) -> tuple[Any, ...]:
    return np.cosh(x), np.sinh(x)


def tanh_rule(x: Any) -> tuple[Any, ...]:
    return np.tanh(x), 1 - np.tanh(x) ** 2


def asinh_rule(x: Any) -> tuple[Any, ...]:
    return np.arcsinh(x), 1 / np.sqrt(x * x + 1)


def acosh_rule(x: Any) -> tuple[Any, ...]:
    # Not sqrt(x * x - 1), which has the wrong sign in the left half of the complex plane.
    return np.arccosh(x), 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))


def atanh_rule(x: Any) -> tuple[Any, ...]:
    return np.arctanh(x), 1 / (1 - x * x)


def erf_rule(x: Any) -> tuple[Any, ...]:
    return np.vectorize(math.erf, otypes=[float])(x), 2 / math.sqrt(math.pi) * np.exp(-x * x)


def floor_rule(x: Any) -> tuple[Any, ...]:
    return np.floor(x), 0


def ceil_rule(x: Any) -> tuple[Any, ...]:
    return np.ceil(x), 0


def abs_rule(x: Any) -> tuple[Any, ...]:
    return np.abs(x), np.where(x == 0, 0, np.conj(x) / np.abs(x))


def angle_rule(x: Any) -> tuple[Any, ...]:
    return np.angle(x), np.where(x == 0, 0, -1j / x)


def real_rule(x: Any) -> tuple[Any, ...]:
    return np.real(x), 1


def imag_rule(x: Any) -> tuple[Any, ...]:
    return np.imag(x), -1j


def sigmoid_rule(x: Any) -> tuple[Any, ...]:
    y = 1 / (1 + np.exp(-x))
    return y, y * (1 - y)


def log_sigmoid_rule(x: Any) -> tuple[Any, ...]:
    return -np.logaddexp(0, -x), 1 / (1 + np.exp(x))


def silu_rule(x: Any) -> tuple[Any, ...]:
    gate, slope = sigmoid_rule(x)
    return x * gate, gate + x * slope


def softsign_rule(x: Any) -> tuple[Any, ...]:
    return x / (1 + np.abs(x)), 1 / (1 + np.abs(x)) ** 2


def softplus_rule(x: Any, beta: float = 1.0, threshold: float = 20.0) -> tuple[Any, ...]:
    linear = beta * x > threshold
    return np.where(linear, x, np.logaddexp(0, beta * x) / beta), np.where(
        linear, 1, sigmoid_rule(beta * x)[0]
    )


def relu_rule(x: Any) -> tuple[Any, ...]:
    return np.maximum(x, 0), np.where(x > 0, 1, 0)


def relu6_rule(x: Any) -> tuple[Any, ...]:
    return np.clip(x, 0, 6), np.where((x > 0) & (x < 6), 1, 0)


def leaky_relu_rule(x: Any, negative_slope: float = 0.01) -> tuple[Any, ...]:
    slope = np.where(x > 0, 1, negative_slope)
    return x * slope, slope


def elu_rule(x: Any, alpha: float = 1.0) -> tuple[Any, ...]:
    return np.where(x > 0, x, alpha * np.expm1(x)), np.where(x > 0, 1, alpha * np.exp(x))


def hardswish_rule(x: Any) -> tuple[Any, ...]:
    gate, slope = relu6_rule(x + 3)
    return x * gate / 6, (gate + x * slope) / 6


def mish_rule(x: Any) -> tuple[Any, ...]:
    gate, slope = tanh_rule(np.logaddexp(0, x))
    return x * gate, gate + x * slope * sigmoid_rule(x)[0]


def gelu_rule(x: Any, approximate: bool = False) -> tuple[Any, ...]:
    if approximate:
        gate, slope = tanh_rule(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        slope = slope * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x * x)
    else:
        gate, slope = erf_rule(x / math.sqrt(2))
        slope = slope / math.sqrt(2)
    return x * (1 + gate) / 2, (1 + gate + x * slope) / 2
