"""Rules of the elementwise operators with two inputs: (value, derivative by x, derivative by y)."""

from __future__ import annotations

from typing import Any

import numpy as np


def add_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return x + y, 1, 1


def subtract_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return x - y, 1, -1


def multiply_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return x * y, y, x


def divide_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return x / y, 1 / y, -x / (y * y)


def pow_rule(x: Any, y: Any) -> tuple[Any, ...]:
    # The plain formulas give 0 * inf at x = 0, where x**0 and 0**y are both flat.
    base = x.astype(np.result_type(x, y))
    by_base = np.where(y == 0, 0, y * base ** (y - 1))
    by_exponent = np.where((x == 0) & (np.real(y) >= 0), 0, base**y * np.log(base))
    return base**y, by_base, by_exponent


def maximum_rule(x: Any, y: Any) -> tuple[Any, ...]:
    share = np.where(x == y, 0.5, x > y)
    return np.maximum(x, y), share, 1 - share


def minimum_rule(x: Any, y: Any) -> tuple[Any, ...]:
    share = np.where(x == y, 0.5, x < y)
    return np.minimum(x, y), share, 1 - share


def remainder_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return np.remainder(x, y), 1, -np.floor_divide(x, y)


def atan2_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return np.arctan2(x, y), y / (x * x + y * y), -x / (x * x + y * y)


def hypot_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return np.hypot(x, y), x / np.hypot(x, y), y / np.hypot(x, y)


def logaddexp_rule(x: Any, y: Any) -> tuple[Any, ...]:
    return np.logaddexp(x, y), 1 / (1 + np.exp(y - x)), 1 / (1 + np.exp(x - y))
