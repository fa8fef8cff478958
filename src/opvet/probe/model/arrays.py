"""Seeded NumPy values for a call's tensors."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opvet.probe.model.call import COMPLEX_DTYPES, MOST_LITERAL_VALUES, Call, TensorSpec
from opvet.reference.precision import round_to_dtype

Array = Any
SYMMETRIC_FORMS = ("symmetric", "positive-definite")
DRAWN_FORMS = ("drawn", "coarse")  # coarse values are sixteenths, which every float dtype holds exactly
_LITERAL_FORMS = ("constant", "exact", "special")  # their values get no noise
_NOISE_SHARE = 0.2  # enough to break an example's ties, too little to break its order


def arrays_for(call: Call) -> list[Array]:
    """The inputs' values, which callers must not change. float32 stands in for bfloat16."""
    if "arrays" not in call.__dict__:
        call.__dict__["arrays"] = [array_for(spec, call.seed) for spec in call.tensors]
    return list(call.__dict__["arrays"])


def array_for(spec: TensorSpec, seed: int) -> Array:
    make = _make if spec.size > MOST_LITERAL_VALUES else _make_cached
    return make(spec, seed)


def is_drawn(spec: TensorSpec) -> bool:
    """Whether one short expression gives its values, so that a script need not list them."""
    plain = spec.form in DRAWN_FORMS or (spec.size > MOST_LITERAL_VALUES and spec.form in ("", "constant"))
    return plain and not spec.values and (spec.dtype != "bfloat16" or spec.form == "coarse")


def seed_of(spec: TensorSpec, seed: int) -> int:
    # By name, not position, so that changing one argument leaves the others' values alone.
    return (seed + zlib.crc32(spec.name.encode())) % 1000


def integer_range(spec: TensorSpec) -> tuple[int, int]:
    """The least value, and one past the greatest."""
    low = max(int(spec.low), 0) if spec.dtype in ("bool", "uint8") else int(spec.low)
    return low, max(low, int(spec.high)) + 1


def range_around(constant: float) -> tuple[float, float]:
    """To draw from, in place of a tensor of one value. Ones and zeros hide most faults."""
    return (min(constant / 2, constant * 1.5), max(constant / 2, constant * 1.5)) if constant else (0.1, 1.0)


def _drawn(spec: TensorSpec, seed: int) -> Array:
    """Unlike a Generator, RandomState gives the same numbers in every NumPy, and so in every script."""
    random = np.random.RandomState(seed_of(spec, seed))
    if not spec.floating:
        return random.randint(*integer_range(spec), spec.shape)
    if spec.dtype in COMPLEX_DTYPES:
        return random.uniform(spec.low, spec.high, (*spec.shape, 2)) @ np.array([1, 1j])
    array = random.uniform(spec.low, spec.high, spec.shape)
    return np.round(array * 16) / 16 if spec.form == "coarse" else array


def _make(spec: TensorSpec, seed: int) -> Array:
    if spec.form == "filled":
        return np.full(spec.shape, round_to_dtype(spec.low, spec.dtype))
    if is_drawn(spec):
        return round_to_dtype(_drawn(spec, seed), spec.dtype)
    random = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    if not spec.floating:
        return _shaped(_integers(spec, random), spec).astype(spec.dtype)
    array = _reals(spec, random)
    if spec.dtype in COMPLEX_DTYPES and spec.form not in _LITERAL_FORMS:
        array = array + 1j * _short(random.uniform(-1, 1, spec.shape))
    array = np.asarray(_shaped(array, spec))
    return round_to_dtype(array, spec.dtype)


_make_cached = lru_cache(maxsize=256)(_make)


def _integers(spec: TensorSpec, random: np.random.Generator) -> Array:
    if spec.values:
        return np.resize(spec.values, spec.shape)
    low, end = integer_range(spec)
    if spec.form == "distinct" and spec.size <= end - low:
        return low + random.choice(end - low, spec.shape, replace=False)
    return random.integers(low, end, spec.shape)


def _reals(spec: TensorSpec, random: np.random.Generator) -> Array:
    if not spec.values:
        return _short(random.uniform(spec.low, spec.high, spec.shape))
    given = np.resize(np.array(spec.values, "float64"), spec.shape)
    if spec.form in _LITERAL_FORMS:
        return given
    noise = random.uniform(spec.low, spec.high, spec.shape)
    return _short((1 - _NOISE_SHARE) * given + _NOISE_SHARE * noise)


def _short(array: Array) -> Array:
    """Few digits keep repro scripts readable."""
    return np.where(np.abs(array) < 0.1, np.round(array, 6), np.round(array, 3))


def _shaped(array: Array, spec: TensorSpec) -> Array:
    """Establish the spec's precondition."""
    if not spec.size or not spec.shape:
        return np.asarray(array)
    if spec.form == "sorted":
        return np.sort(array)
    if spec.form == "probabilities" and spec.floating:
        return np.abs(array) / np.abs(array).sum(-1, keepdims=True)
    if len(spec.shape) < 2 or spec.shape[-1] != spec.shape[-2]:
        return array
    if spec.form in SYMMETRIC_FORMS:
        array = (array + np.conj(np.swapaxes(array, -1, -2))) / 2
    if spec.form in ("positive-definite", "invertible"):
        # A dominant diagonal gives both.
        array = array + np.eye(spec.shape[-1]) * np.ceil(np.abs(array).sum(-1).max() + 1)
    return array


def incoming_gradient(shape: tuple[int, ...], dtype: str, varied: bool = True) -> Array:
    """What backward starts from. Varied, its elements all differ."""
    steps = np.arange(1.0, 1 + math.prod(shape)).reshape(shape)
    if not varied:
        return np.ones(shape, complex if dtype in COMPLEX_DTYPES else float)
    return np.asarray(np.exp(1j * steps) if dtype in COMPLEX_DTYPES else np.cos(steps))


def layer_weights(place: int, shape: Sequence[int]) -> Array:
    """The values of a layer's parameter. They are the same in Paddle, in PyTorch and in a script."""
    return np.cos(place + np.arange(math.prod(shape))).reshape(shape) ** 2 - 0.3


def base_of(array: Array, layout: str) -> Array:
    """An array that `part_of` turns back into `array`. What lies between its elements differs from them."""
    if layout == "transposed":
        return array.T.copy()
    other = np.where(array == 1, 0, 1).astype(array.dtype)
    return np.stack([array, other], -1) if layout == "stepped" else np.stack([other, array])


def part_of(base: Array, layout: str) -> Array:
    if layout == "transposed":
        return base.T
    return base[..., 0] if layout == "stepped" else base[1, ...]


def laid_out(array: Array, strides: Sequence[int]) -> Array:
    """The flat memory that holds `array` with these strides. Where elements overlap, the last one stays."""
    offsets = _offsets(array.shape, strides)
    memory = np.zeros(offsets.max(initial=0) + 1, array.dtype)
    memory[offsets] = array
    return memory


def as_held(array: Array, strides: Sequence[int] | None) -> Array:
    """The values that a tensor with these strides has."""
    return array if strides is None else np.asarray(laid_out(array, strides)[_offsets(array.shape, strides)])


def _offsets(shape: Sequence[int], strides: Sequence[int]) -> Array:
    return np.asarray(sum(step * grid for step, grid in zip(strides, np.indices(shape, sparse=True))))


def planted(small: Array, shape: Sequence[int]) -> Array:
    """Zeros that end in `small`. The system gives no memory to pages that are never written."""
    array = np.zeros(shape, small.dtype)
    array[corner_of(small, shape)] = small[corner_of(small, shape)]
    return array


def corner_of(small: Array, shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(-min(pair), None) for pair in zip(small.shape, shape))
