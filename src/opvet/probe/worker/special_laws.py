"""What holds of any operator on special values, with no judge to ask."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for
from opvet.probe.model.call import Call
from opvet.probe.model.case import NotRun, Trial
from opvet.probe.model.expectations import Equals, Expectation
from opvet.probe.model.observation import Subject
from opvet.probe.model.program import ANY_STAGE, Program
from opvet.probe.worker.differences import WRONG_RESULT, Measure
from opvet.probe.worker.specials import PAST_FLOAT64, with_values

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_MARKERS = (101, 233, 1009)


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
    """Each floating input as integers and in the other width, beside halves in the others."""
    inputs = [i for i in call.data_inputs if call.tensors[i].floating and not call.tensors[i].form]
    for index in inputs[:3] if len(inputs) > 1 and inputs[0] == 0 else ():
        whole = {i: 1 + np.arange(i, i + call.tensors[i].size) % 3 for i in inputs}
        arrays = {i: array if i == index else array - 0.5 for i, array in whole.items()}
        tensors = list(with_values(call, arrays).tensors)
        for dtype in ("int64", "float32" if tensors[index].dtype == "float64" else "float64"):
            tensors[index] = replace(tensors[index], dtype=dtype)
            yield call.with_tensors(tensors)
