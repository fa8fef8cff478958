"""Judge a gradient by finite differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import SYMMETRIC_FORMS, Array, array_for, arrays_for, incoming_gradient
from opvet.probe.model.call import MOST_LITERAL_VALUES, Call
from opvet.probe.model.case import NotRun
from opvet.probe.model.expectations import (
    MOST_VALUES_LISTED,
    SLOPE_TOLERANCE,
    TOLERANCE,
    Allocated,
    Equals,
    Expectation,
    HasSlope,
    Present,
)
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.program import Program

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_STEPS = (1e-5, -1e-5, 1e-4, -1e-4)
_LARGEST_LOSS = 1e5  # beyond it, rounding drowns the step
_CLEARLY_RIGHT = 1e-4


def with_zeros(call: Call) -> Call:
    """A zero at one place in every input, and with several inputs, at another place in each alone."""
    tensors = list(call.tensors)
    for i, spec in enumerate(tensors):
        if spec.floating and spec.form in ("", "exact", "drawn") and 0 < spec.size <= MOST_LITERAL_VALUES:
            values = (
                array_for(spec, call.seed)
                .real.astype("float64")
                .round(3 if spec.form == "drawn" else 6)
                .ravel()
            )
            values[[0, i + 1] if len(tensors) > 1 and spec.size > i + 2 else 0] = 0
            tensors[i] = replace(spec, values=tuple(values.tolist()), form="exact")
    return call.with_tensors(tensors)


def broken_slopes(
    lab: Lab, program: Program, seen: Observation, inputs: Sequence[int], fault: str
) -> list[Expectation]:
    """What finite differences of `program` give, for those of `inputs` whose gradient in `seen` is wrong."""
    if not inputs:
        return []
    loss = _Loss(lab, program)
    if not abs(loss.centre) < _LARGEST_LOSS:
        raise NotRun("its result is too large for finite differences, or not finite")
    found: list[Expectation] = []
    for i in inputs:
        value, shape = seen.gradients.get(i), program.call.tensors[i].shape
        gradient = np.zeros(shape) if value is None else value.array
        if value is not None and not value.allocated:
            found.append(Allocated(fault, Subject("gradient", i)))
        elif (
            gradient is not None
            and gradient.shape == shape
            and (broken := _first_broken(loss, i, gradient, fault))
        ):
            found.append(broken if value else Present(fault, broken.subject))
    return found


class _Loss:
    """The outputs, weighted by the incoming gradient and summed."""

    def __init__(self, lab: Lab, program: Program) -> None:
        self._lab, self._forward = lab, program.forward
        self.call, self.arrays = program.call, arrays_for(program.call)
        outputs = lab.reference(program).outputs
        self._weights = {
            k: incoming_gradient(outputs[k].shape, outputs[k].dtype, program.backward.varied)
            for k in program.starts_from(outputs)
            if not program.backward.starts_from_zeros(k)
        }
        self.centre = self._sum(lab.attempt(self._forward))

    def slope(self, i: int, direction: Array, step: float) -> float:
        arrays = list(self.arrays)
        arrays[i] = np.asarray(arrays[i] + step * direction, arrays[i].dtype)
        return (self._sum(self._lab.evaluate(self._forward, arrays)) - self.centre) / step

    def smooth_slope(self, i: int, direction: Array, unless_near: float = np.nan) -> float | None:
        """None at a kink, and as soon as one difference comes near `unless_near`."""
        slopes = []
        for step in _STEPS:
            slopes.append(self.slope(i, direction, step))
            if _near(unless_near, slopes[-1], SLOPE_TOLERANCE) or not _near(slopes[0], slopes[-1], 0.01):
                return None
        return float(np.mean(slopes))

    def _sum(self, seen: Observation) -> float:
        try:
            results = seen.results
            return float(sum(np.vdot(weight, results[k]).real for k, weight in self._weights.items()))
        except (
            KeyError,
            IndexError,
            TypeError,
            ValueError,
        ):  # it raised, or its shapes moved with its values
            return np.nan


def _near(first: float, second: float, rtol: float) -> bool:
    return bool(np.isfinite(second)) and abs(first - second) <= TOLERANCE + rtol * abs(second)


def _first_broken(loss: _Loss, i: int, gradient: Array, fault: str) -> Expectation | None:
    array, symmetric = loss.arrays[i], loss.call.tensors[i].form in SYMMETRIC_FORMS
    symmetric = symmetric and array.ndim > 1
    if not array.size:
        return None
    # One direction through all the elements settles most gradients, at a tenth of the cost.
    everywhere = _mirrored(_all_elements(array), symmetric)
    said = float(np.vdot(everywhere, gradient).real)
    central = sum(loss.slope(i, everywhere, step) for step in _STEPS[:2]) / 2
    if abs(said - central) <= _CLEARLY_RIGHT * max(1, abs(central)):
        return None
    subject = Subject("gradient", i)
    for at, unit in _elements(loss, i, everywhere, said):
        direction = _one_element(array, at, unit, symmetric)
        said_there = np.vdot(direction[direction != 0], gradient[direction != 0]).real
        if (slope := loss.smooth_slope(i, direction, said_there)) is not None:
            whole = None if symmetric else _whole_gradient(loss, i)
            if whole is not None and not np.allclose(gradient, whole, SLOPE_TOLERANCE, TOLERANCE):
                return Equals(fault, subject, whole, SLOPE_TOLERANCE, source="by finite differences")
            if array.dtype.kind != "c":
                return HasSlope(fault, subject, at, slope, mirrored=symmetric)
            return HasSlope(fault, subject, at, slope, "imag" if unit == 1j else "real", symmetric)
    return None


def _elements(
    loss: _Loss, i: int, everywhere: Array, said: float
) -> Iterator[tuple[tuple[int, ...], complex]]:
    """A few elements; and the others too, if the gradient is wrong along all of them together."""
    array = loss.arrays[i]
    indices = list(np.ndindex(array.shape))
    few = [*range(min(4, array.size)), *np.linspace(0, array.size - 1, 5, dtype=int)]
    units = (1, 1j) if array.dtype.kind == "c" else (1,)
    yield from ((indices[flat], unit) for flat in dict.fromkeys(few) for unit in units)
    if loss.smooth_slope(i, everywhere, said) is not None:
        yield from ((index, unit) for index in indices[:MOST_LITERAL_VALUES] for unit in units)


def _whole_gradient(loss: _Loss, i: int) -> Array | None:
    """It makes a clearer script than one element does. None where it is long, or meets a kink."""
    array = loss.arrays[i]
    if array.size > MOST_VALUES_LISTED:
        return None
    whole = np.zeros_like(array)
    for at in np.ndindex(array.shape):
        for unit in (1, 1j) if array.dtype.kind == "c" else (1,):
            if (slope := loss.smooth_slope(i, _one_element(array, at, unit, False))) is None:
                return None
            whole[at] += unit * round(slope, 6)
    return whole


def _all_elements(array: Array) -> Array:
    """Unrelated to the incoming gradient: along that itself, a missing conjugate cancels out."""
    angles = np.sqrt(2 + 3 * np.arange(array.size)).reshape(array.shape) * 5
    return np.exp(1j * angles) if array.dtype.kind == "c" else np.sin(angles)


def _one_element(array: Array, at: tuple[int, ...], unit: complex, symmetric: bool) -> Array:
    direction = np.zeros_like(array)
    direction[at] = unit
    return _mirrored(direction, symmetric)


def _mirrored(direction: Array, symmetric: bool) -> Array:
    return direction + np.conj(np.swapaxes(direction, -1, -2)) if symmetric else direction
