"""Whether a long sum in low precision, forward or backward, stays near float64."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import Call, Dimension
from opvet.probe.model.case import NotRun, Trial
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.program import ANY_STAGE, Backward, Program
from opvet.probe.worker.differences import WRONG_GRADIENT, WRONG_RESULT, Measure

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

LENGTHS = {"float16": 1 << 13, "bfloat16": 1 << 13, "float32": 1 << 22}
_SLIGHT_ERROR = 0.02  # other frameworks come near it on some shapes
_MOST_ELEMENTS = 1 << 23
_PILOT_LENGTH, _PILOT_DRIFT = 1 << 16, 1e-5
# Their accuracy in float32 is that of the BLAS or LAPACK below, in any framework.
_BY_BLAS = re.compile("matmul|mm$|^mv$|dot$|einsum|linear|conv|lstsq|svd")


def sums_accurately(program: Program, axes: Dimension, lab: Lab) -> None:
    dtype = program.call.tensors[program.call.data_inputs[0]].dtype
    is_single = dtype == "float32"
    # In float32 a gradient's sum would need gigabytes to go astray.
    program = Program(_narrowed(program.call, lab)) if is_single else program
    call, sums = program.call, _sums_along(program, axes, lab)
    if not sums or call.resized(axes, 1).size > min(64, _MOST_ELEMENTS // LENGTHS[dtype]):
        return
    if is_single and not _suits_float32(call, axes, lab):
        return
    wrt = program.wrt if any(subject.kind == "gradient" for subject in sums) else ()
    length = LENGTHS[dtype] if not is_single or _drifts(call, axes, lab) else _PILOT_LENGTH
    long = Program(_lengthened(call, axes, length), wrt, backward=Backward(varied=False))
    when = f"for a long sum in {dtype}"
    trial = Trial(long, may_refuse=ANY_STAGE, when=when, condition="long", may_exhaust=True)
    seen = lab.hold(trial)
    exact = {} if seen.error else _in_float64(long, lab).values
    for subject in sums:
        wanted, got = exact.get(subject), seen.values.get(subject)
        if wanted and got and wanted.dtype == "float64" and np.isfinite(np.asarray(wanted.array)).all():
            fault = WRONG_RESULT if subject.kind == "result" else WRONG_GRADIENT
            expect = Measure(floor=0.01).expectation(fault, subject, wanted.array, got, "as in float64")
            is_slight = np.allclose(np.asarray(got.array), np.asarray(wanted.array), _SLIGHT_ERROR, 0.01)
            lab.hold(replace(trial, expect=expect, severity="warning" if is_slight else "error"))


def _narrowed(call: Call, lab: Lab) -> Call:
    for axes in call.dimensions:
        narrow = call.resized(axes, min(call.least_size(), call.size_of(axes)))
        call = call if lab.attempt(Program(narrow)).error else narrow
    return call


def _sums_along(program: Program, axes: Dimension, lab: Lab) -> list[Subject]:
    """The results and gradients that keep their size as the axes grow."""
    short, longer = (lab.attempt(Program(program.call.resized(axes, size))) for size in (4, 8))
    if short.error or longer.error:
        return []
    if any(after.size > 2 * before.size for before, after in zip(short.outputs, longer.outputs)):
        return []  # it grows faster than its inputs
    results = range(len(short.outputs)) if short.shapes == longer.shapes else ()
    broadcast = [i for i in program.wrt if all(i != index for index, _ in axes)]
    return [*(Subject("result", k) for k in results), *(Subject("gradient", i) for i in broadcast)]


def _suits_float32(call: Call, axes: Dimension, lab: Lab) -> bool:
    has_long_indices = not all(call.tensors[index].floating for index, _ in axes)  # slow to make
    kernels = lab.attempt(Program(call.resized(axes, 4))).kernels
    return not (has_long_indices or any(map(_BY_BLAS.search, kernels)))


def _lengthened(call: Call, axes: Dimension, size: int) -> Call:
    """Each input is constant, so that rounding errors add up and do not cancel."""
    tensors = list(call.resized(axes, size).tensors)
    for i, spec in enumerate(tensors):
        if spec.floating and not spec.form:
            value = 0.109375 + 0.75 * i if spec.dtype == "bfloat16" else 0.1 + 0.7 * i
            tensors[i] = replace(spec, values=(value,), low=value, high=value, form="filled")
    return call.with_tensors(tensors)


def _drifts(call: Call, axes: Dimension, lab: Lab) -> bool:
    """A sum that will be far off over millions of elements is already a little off over thousands."""
    pilot = Program(_lengthened(call, axes, _PILOT_LENGTH))
    pairs = zip(lab.reference(pilot).results, _in_float64(pilot, lab).results)
    return not all(np.allclose(got, wanted, _PILOT_DRIFT, 1e-6, equal_nan=True) for got, wanted in pairs)


def _in_float64(program: Program, lab: Lab) -> Observation:
    arrays = [a.astype("float64") if a.dtype.kind == "f" else a for a in arrays_for(program.call)]
    seen = lab.evaluate(program.in_double, arrays)
    if seen.error:
        raise NotRun("it does not run in float64")
    return seen
