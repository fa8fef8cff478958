"""Seeded NumPy values for a call's tensors. The controller imports this too, so no Paddle here."""

from __future__ import annotations

import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from opvet.probe.worker.case import COMPLEX_DTYPES, MOST_LITERAL_VALUES, Call, TensorSpec

Array = Any
SYMMETRIC_FORMS = ("symmetric", "positive-definite")
FORMS = (*SYMMETRIC_FORMS, "invertible", "sorted", "distinct", "probabilities", "constant", "exact")
_NOISE_SHARE = 0.2  # enough to break an example's ties, too little to break its order


def arrays_for(call: Call) -> list[Array]:
    """The inputs as Paddle takes them: bfloat16 is carried in uint16."""
    arrays = []
    for spec in call.tensors:
        array = array_for(spec, call.seed)
        if spec.dtype == "bfloat16":
            array = np.array(array.view("uint32") >> 16, "uint16")
        arrays.append(array)
    return arrays


def array_for(spec: TensorSpec, seed: int) -> Array:
    """One tensor's values; float32 stands in for bfloat16."""
    make = _make if spec.size > MOST_LITERAL_VALUES else _make_cached
    return np.array(make(spec, seed))


def _make(spec: TensorSpec, seed: int) -> Array:
    # Seeded by name, not position, so that changing one argument leaves the others' values alone.
    random = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    if not spec.floating:
        return _shaped(_integers(spec, random), spec).astype(spec.dtype)
    array = _reals(spec, random)
    if spec.dtype in COMPLEX_DTYPES and spec.form not in ("constant", "exact"):
        array = array + 1j * _short(random.uniform(-1, 1, spec.shape))
    return np.asarray(_shaped(array, spec)).astype("float32" if spec.dtype == "bfloat16" else spec.dtype)


_make_cached = lru_cache(maxsize=256)(_make)


def _integers(spec: TensorSpec, random: np.random.Generator) -> Array:
    if spec.values:
        return np.resize(spec.values, spec.shape)
    low, high = int(spec.low), int(spec.high)
    if spec.dtype in ("bool", "uint8"):
        low = max(low, 0)
    if spec.form == "distinct" and spec.size <= high - low + 1:
        return low + random.choice(high - low + 1, spec.shape, replace=False)
    return random.integers(low, max(low, high), spec.shape, endpoint=True)


def _reals(spec: TensorSpec, random: np.random.Generator) -> Array:
    if not spec.values:
        return _short(random.uniform(spec.low, spec.high, spec.shape))
    given = np.resize(np.array(spec.values, "float64"), spec.shape)
    if spec.form in ("constant", "exact"):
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
