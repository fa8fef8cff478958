"""What holds of any operator on special values, with no judge to ask."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for
from opvet.probe.model.call import Call, Dimension
from opvet.probe.model.case import NotRun, Trial
from opvet.probe.model.expectations import Equals, Expectation
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.program import ANY_STAGE, Backward, Program
from opvet.probe.worker.differences import Measure
from opvet.probe.worker.specials import PAST_FLOAT64, with_values

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

WRONG_RESULT, WRONG_GRADIENT = "gives a wrong result", "gives a wrong gradient"
_PILOT_SIZE, _PILOT_DRIFT = 1 << 16, 1e-5
# Their accuracy is that of the BLAS or LAPACK below, in any framework.
_BY_BLAS = re.compile("matmul|mm$|^mv$|dot$|einsum|linear|conv|lstsq")
_MARKERS = (101, 233, 1009)
_LONG = {"float16": 1 << 13, "bfloat16": 1 << 13, "float32": 1 << 22}


def keeps_batch_apart(program: Program, lab: Lab) -> None:
    """A NaN in the first entry of a batch leaves the others alone, if any finite change there does."""
    (array, *_), plain = arrays_for(program.call), lab.reference(program)

    def with_first(values: Array) -> Program:
        changed = array.astype("float64")
        changed[0] = values
        return replace(program, call=with_values(program.call, {0: changed}))

    ordinary = lab.reference(with_first(array[0]))
    others = [lab.attempt(with_first(array[0] * factor + shift)) for factor, shift in ((30, 5), (-30, -5))]
    if any(other.error or other.shapes != plain.shapes for other in others):
        return
    when = "when another entry of the batch has a NaN"
    trial = Trial(with_first(np.nan), may_refuse=ANY_STAGE, when=when, condition="nan")
    seen, measure, expect = lab.observe(trial), Measure(), []
    for subject, value in ordinary.values.items() if not seen.error else ():
        wanted = value.array
        if wanted is None or wanted.shape[:1] != array.shape[:1] or wanted.dtype.kind != "f":
            continue
        moved = [measure.differing(wanted, other.values[subject].array, value.dtype) for other in others]
        if any(places[0].any() for places in moved) and not any(places[1:].any() for places in moved):
            rest = np.indices(wanted.shape)[0] > 0
            expect += measure.expectation(
                WRONG_RESULT, subject, wanted, seen.values[subject], "as without it", rest
            )
    lab.hold(trial.expecting(expect))


def carries_integers(with_marker: Callable[[int], Call], when: str, lab: Lab) -> None:
    """Where results only move with a small integer, they must move exactly with one past 2^53."""
    runs = [lab.attempt(Program(with_marker(marker))) for marker in _MARKERS]
    if any(seen.error or seen.shapes != runs[0].shapes for seen in runs):
        return
    expect: list[Expectation] = []
    for k, output in enumerate(runs[0].outputs):
        if output.dtype != "int64":
            continue
        first, second, third = (seen.results[k] for seen in runs)
        moves = (second != first).astype("int64")
        steps = [marker - _MARKERS[0] for marker in (*_MARKERS[1:], PAST_FLOAT64)]
        if (
            moves.any()
            and (second == first + moves * steps[0]).all()
            and (third == first + moves * steps[1]).all()
        ):
            wanted = np.asarray(first + moves * steps[2])
            expect.append(Equals(WRONG_RESULT, Subject("result", k), wanted, source="as small integers show"))
    if expect:
        program = Program(with_marker(PAST_FLOAT64))
        lab.hold(Trial(program, expect, ANY_STAGE, when, condition="big integer", may_exhaust=True))


def lengthened(call: Call, axes: Dimension, size: int) -> Call:
    """With those axes long, and each input constant, so that rounding errors add up and do not cancel."""
    tensors = list(call.resized(axes, size).tensors)
    for i, spec in enumerate(tensors):
        if spec.floating and spec.form == "":
            value = 0.109375 + 0.75 * i if spec.dtype == "bfloat16" else 0.1 + 0.7 * i
            tensors[i] = replace(spec, values=(value,), low=value, high=value, form="filled")
    return call.with_tensors(tensors)


def sums_accurately(program: Program, axes: Dimension, lab: Lab) -> None:
    """A result or a gradient that keeps its size as the axes grow is a sum along them."""
    call = program.call
    dtype = call.tensors[call.data_inputs[0]].dtype
    for other in call.dimensions if dtype == "float32" else ():
        narrow = call.resized(other, call.least_size())
        call = narrow if not lab.attempt(Program(narrow)).error else call
    short, longer = (lab.attempt(Program(call.resized(axes, size))) for size in (4, 8))
    if short.error or longer.error:
        return
    is_reduced = short.shapes == longer.shapes
    # In float32 a gradient's sum would need gigabytes to go astray.
    summed = [i for i in program.wrt if all(i != index for index, _ in axes) and dtype != "float32"]
    if dtype == "float32" and any(map(_BY_BLAS.search, short.kernels)):
        return
    if dtype == "float32" and not all(call.tensors[index].floating for index, _ in axes):
        return  # millions of indices take seconds to make
    if not (is_reduced or summed) or call.resized(axes, 1).size > (2 if dtype == "float32" else 64):
        return
    if any(after.size > 2 * before.size for before, after in zip(short.outputs, longer.outputs)):
        return
    wrt, backward = program.wrt if summed else (), Backward(varied=False)
    if dtype == "float32" and not _drifts(Program(lengthened(call, axes, _PILOT_SIZE)), lab):
        lab.hold(Trial(Program(call)))
        return
    long = Program(lengthened(call, axes, _LONG[dtype]), wrt, backward=backward)
    when = f"for a long sum in {dtype}"
    trial = Trial(long, may_refuse=ANY_STAGE, when=when, condition="long", may_exhaust=True)
    seen, exact = lab.observe(trial), _in_float64(long, lab)
    if exact.error and not seen.error:
        raise NotRun("it does not run in float64")
    lab.hold(trial.expecting([] if seen.error else list(_far_from(exact, seen, is_reduced, summed))))


def _drifts(pilot: Program, lab: Lab) -> bool:
    """A sum that will be far off over millions of elements is already a little off over thousands."""
    seen, exact = lab.attempt(pilot), _in_float64(pilot, lab)
    if seen.error or exact.error:
        raise NotRun("it does not run on long inputs in float32 and float64")
    return not all(
        np.allclose(got, wanted, _PILOT_DRIFT, 1e-6, equal_nan=True)
        for got, wanted in zip(seen.results, exact.results)
    )


def _in_float64(program: Program, lab: Lab) -> Observation:
    return lab.evaluate(program.in_double, [_widened(array) for array in arrays_for(program.call)])


def _widened(array: Array) -> Array:
    return array.astype("float64") if array.dtype.kind == "f" else array


def _far_from(
    exact: Observation, seen: Observation, with_results: bool, summed: list[int]
) -> Iterator[Expectation]:
    for subject, value in exact.values.items():
        got = seen.values.get(subject)
        is_sum = with_results if subject.kind == "result" else subject.index in summed
        if got and is_sum and value.dtype == "float64" and np.isfinite(np.asarray(value.array)).all():
            fault = WRONG_RESULT if subject.kind == "result" else WRONG_GRADIENT
            yield from Measure(floor=0.01).expectation(fault, subject, value.array, got, "as in float64")


def promotes_or_raises(program: Program, lab: Lab) -> None:
    """The call has one input in another dtype. Its values are exact in all of them."""
    call = program.call
    uniform = call.with_tensors(
        [replace(spec, dtype="float64") if spec.form == "special" else spec for spec in call.tensors]
    )
    trial = Trial(program, may_refuse=ANY_STAGE, when="for mixed dtypes", condition="mixed")
    seen = lab.observe(trial)
    exact = lab.attempt(Program(uniform).in_double)
    if exact.error and not seen.error:
        raise NotRun("it does not run in float64")
    expect = [
        expectation
        for subject, value in exact.values.items()
        if subject in seen.values and value.array is not None and value.dtype == "float64"
        for expectation in Measure().expectation(
            WRONG_RESULT, subject, value.array, seen.values[subject], "as in float64"
        )
    ]
    lab.hold(trial.expecting(expect))


def mixed_forms(call: Call) -> Iterator[Call]:
    """Each later floating input as integers and in float64, beside halves in the others."""
    inputs = [i for i in call.data_inputs if call.tensors[i].floating and not call.tensors[i].form]
    for index in inputs[1:3] if inputs[:1] == [0] else ():
        whole = {i: 1 + np.arange(i, i + call.tensors[i].size) % 3 for i in inputs}
        arrays = {i: array if i == index else array - 0.5 for i, array in whole.items()}
        tensors = list(with_values(call, arrays).tensors)
        for dtype in ("int64", "float32" if tensors[index].dtype == "float64" else "float64"):
            yield call.with_tensors(
                [*tensors[:index], replace(tensors[index], dtype=dtype), *tensors[index + 1 :]]
            )
