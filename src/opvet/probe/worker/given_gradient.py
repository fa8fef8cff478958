"""Judge the gradient of a user's call in its own dtype and at its own size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for, incoming_gradient
from opvet.probe.model.case import NotRun
from opvet.probe.model.expectations import Expectation, HasShape, Present
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.program import Program
from opvet.probe.worker.differences import WRONG_GRADIENT
from opvet.probe.worker.slope_search import SlopeSearch, WeightedSum, coarsest
from opvet.reference.precision import round_to_dtype

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


def right_shapes(program: Program) -> list[Expectation]:
    return [
        HasShape("gives a misshapen gradient", Subject("gradient", i), program.call.tensors[i].shape)
        for i in program.wrt
    ]


def incoming_gradients(program: Program, seen: Observation) -> dict[int, Array]:
    """By output, as backward has got them."""
    return {
        k: round_to_dtype(
            incoming_gradient(output.shape, output.dtype, program.backward.varied), output.dtype
        )
        for k in program.starts_from(seen.outputs)
        if not program.backward.starts_from_zeros(k)
        for output in [seen.outputs[k]]
    }


def own_sum(program: Program, seen: Observation, lab: Lab) -> WeightedSum:
    """Of the op's own results, in the widest dtype that it takes. The values stay the same."""
    call, weights = program.call, incoming_gradients(program, seen)
    own = coarsest([spec.dtype for spec in call.tensors])
    for dtype in dict.fromkeys(["float64", *(["float32"] if own != "float64" else []), own]):
        tensors = [replace(t, dtype=dtype) if t.floating and dtype != own else t for t in call.tensors]
        wide = replace(program.forward, call=call.with_tensors(tensors))
        arrays = [round_to_dtype(a, t.dtype) for a, t in zip(arrays_for(call), tensors)]
        centre = lab.evaluate(wide, arrays)
        if not centre.error and len(centre.outputs) == len(seen.outputs):
            break
    else:
        raise NotRun("it does not run again on the same values")

    def function(arrays: Sequence[Array]) -> list[Array] | None:
        moved = lab.evaluate(wide, arrays)
        return None if moved.error else moved.results

    precision = coarsest([dtype, *(centre.outputs[k].dtype for k in weights)])
    return WeightedSum(function, arrays, centre.results, weights, precision)


def wrong_slopes(
    program: Program, seen: Observation, loss: WeightedSum, lab: Lab, fault: str = WRONG_GRADIENT
) -> list[Expectation]:
    """An input that gets no gradient even with nothing frozen, such as a label, is left alone."""
    call = program.call
    gradients = {i: value.array for i, value in seen.gradients.items()}
    if program.frozen and (missing := set(program.wrt) - set(gradients)):
        whole = lab.attempt(replace(program, wrt=call.trainable_inputs))
        gradients.update({i: np.zeros(call.tensors[i].shape) for i in missing.intersection(whole.gradients)})
    dtype = coarsest([value.dtype for value in seen.values.values()])
    undecided = []
    for i, gradient in gradients.items():
        if gradient is None or not gradient.size:
            continue
        search = SlopeSearch(loss, i, gradient, dtype)
        if wrong := search.first_wrong(fault):
            if not all(np.isfinite(result).all() for result in seen.results if result is not None):
                raise NotRun("its result has an infinity, whose gradient no difference shows")
            return [wrong if i in seen.gradients else Present("gives no gradient", wrong.subject)]
        if not search.is_decided:
            undecided.append(call.tensors[i].name)
    if undecided:
        raise NotRun(f"its results are too coarse for finite differences along {undecided[0]}")
    return []
