"""Arrays and expectations as lines of a script."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opvet.probe.model import expectations as kinds
from opvet.probe.model.arrays import Array, array_for, integer_range, is_drawn, seed_of
from opvet.probe.model.call import COMPLEX_DTYPES, MOST_LITERAL_VALUES, TensorSpec
from opvet.probe.model.source import literal

_EXPECTED_DIGITS = 5


def array_literal(array: Array) -> str:
    """Its exact values, but not its dtype."""
    if not array.size:
        return f"np.zeros({array.shape})"
    if array.size > kinds.MOST_VALUES_LISTED and (array == array.flat[0]).all():
        return f"np.full({array.shape}, {array_literal(np.asarray(array.flat[0]))})"
    if array.dtype.kind in "fc":  # through text, so that a float32 0.1 is not spelled 0.10000000149011612
        array = array.astype(str).astype(complex if array.dtype.kind == "c" else float)
    return literal(array.tolist())


def input_values(spec: TensorSpec, seed: int) -> str:
    """What arrays.py makes of the spec, before its cast."""
    if spec.form == "filled":
        return f"np.full({spec.shape}, {spec.low!r})"
    if is_drawn(spec) and spec.size:
        random = f"np.random.RandomState({seed_of(spec, seed)})"
        if not spec.floating:
            return f"{random}.randint({', '.join(map(str, integer_range(spec)))}, {spec.shape})"
        bounds = f"{spec.low!r}, {spec.high!r}"
        if spec.dtype in COMPLEX_DTYPES:
            return f"{random}.uniform({bounds}, {(*spec.shape, 2)}) @ [1, 1j]"
        values = f"{random}.uniform({bounds}, {spec.shape})"
        return f"np.round({values} * 16) / 16" if spec.form == "coarse" else values
    if spec.values and not spec.floating and spec.size > MOST_LITERAL_VALUES and spec.form != "sorted":
        return f"np.resize({literal(list(spec.values))}, {spec.shape})"
    return array_literal(array_for(spec, seed))


def incoming_values(shape: tuple[int, ...], dtype: str, varied: bool) -> str:
    """What arrays.py's `incoming_gradient` gives."""
    if not varied or 0 in shape:
        return f"np.ones({shape})"
    steps = f"np.arange(1, {math.prod(shape) + 1})"
    values = f"np.exp(1j * {steps})" if dtype in COMPLEX_DTYPES else f"np.cos({steps})"
    return values if len(shape) == 1 else f"{values}.reshape({shape})"


@dataclass(frozen=True)
class Spelling:
    """How a script gets at one value."""

    name: str  # has a shape and a dtype
    array: str
    is_tensor: bool = True  # and not a NumPy array


def assertion(expectation: kinds.Expectation, value: Spelling) -> str:
    if isinstance(expectation, kinds.Equals):
        return _equality(expectation, value)
    if isinstance(expectation, kinds.HasSlope):
        said = f"{value.array}{list(expectation.at)}"
        if expectation.mirrored:
            said = f"({said} + np.conj({value.array}{list(expectation.mirror)}))"
        said += f".{expectation.part}" if expectation.part else ""
        return _close(said, f"{expectation.slope:.5g}", expectation.rtol, expectation.atol)
    if isinstance(expectation, kinds.HasShape):
        return f"assert {_shape_test(expectation, f'{value.name}.shape')}, {value.name}.shape"
    if isinstance(expectation, kinds.HasDtype):
        spelled = [f"paddle.{name}" if value.is_tensor else numpy_dtype(name) for name in expectation.dtypes]
        return f"assert {value.name}.dtype in [{', '.join(dict.fromkeys(spelled))}], {value.name}.dtype"
    if isinstance(expectation, kinds.Present):
        return f"assert {value.name} is not None"
    if isinstance(expectation, kinds.Allocated):
        return f'assert {value.name}._is_initialized(), "it has a shape, but no memory"'
    if isinstance(expectation, kinds.Refused):
        return f"raise AssertionError({f'expected {expectation.reason}'!r})"
    if isinstance(expectation, kinds.LacksOp):
        ops = "[op.name() for op in paddle.static.default_main_program().global_block().ops]"
        return f'assert "pd_op.{expectation.op}" not in {ops}'
    raise TypeError(f"no assertion is known for {type(expectation).__name__}")


def numpy_dtype(name: str) -> str:
    return '"uint16"' if name == "bfloat16" else f'"{name}"'


def _shape_test(expectation: kinds.HasShape, shape: str) -> str:
    if expectation.shape is None:
        return f"all(size >= 0 for size in {shape})"
    if expectation.may_be_unknown:
        sizes = f"all(got in (-1, size) for got, size in zip({shape}, {list(expectation.shape)}))"
        return f"len({shape}) == {len(expectation.shape)} and {sizes}"
    return f"list({shape}) == {list(expectation.shape)}"


def _equality(expectation: kinds.Equals, value: Spelling) -> str:
    got, values = value.array, expectation.values
    if expectation.at is not None and expectation.at[0]:
        got += f"[{', '.join(str(list(axis)) for axis in zip(*expectation.at))}]"
    elif expectation.at is not None:
        values = values.reshape(())
    if values.dtype.kind not in "fc":
        return f"np.testing.assert_array_equal({got}, {array_literal(values)})"
    if not expectation.rtol:
        return (
            f"np.testing.assert_array_equal({got}, np.array({array_literal(values)}, {values.dtype.name!r}))"
        )
    return _close(got, array_literal(_rounded(values)), expectation.rtol, expectation.atol)


def _close(got: str, wanted: str, rtol: float, atol: float) -> str:
    return f"np.testing.assert_allclose({got}, {wanted}, rtol={rtol:.3g}, atol={atol:.3g})"


def _rounded(values: Array) -> Array:
    kind = complex if values.dtype.kind == "c" else float
    return np.reshape([kind(f"{kind(value):.{_EXPECTED_DIGITS}g}") for value in values.flat], values.shape)
