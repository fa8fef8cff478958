"""An in-place operator differs from its out-of-place twin, or an out-of-place one changes its input.

The in-place form must leave the twin's values in its target, in the twin's dtype or the target's own, and
give the twin's gradients. On a view it must write through to the viewed tensor and touch nothing else there.
Under `to_static` the argument must hold the new values afterwards.

Remedy: read each element before overwriting it, save what backward needs, and honour the target's strides.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.case import Call, Case, Operator
from opvet.probe.worker.kit import (
    Array,
    Defect,
    Function,
    backward,
    evaluate,
    gradients_of,
    outputs_of,
    require_same,
    tensors_of,
    values_of,
)
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial, baseline, require_repeatable, runs
from opvet.probe.worker.views import LAYOUTS, can_view, differs_when, shared_cause, view_of


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    for index, variant in enumerate(operator.variants):
        call = variant.call
        if not operator.in_place:
            if variant.kind != "dtype":
                yield call, {"ask": "inputs"}
            continue
        if operator.twin:
            yield call, {"ask": "twin", "twin": operator.twin, "wrt": variant.gradients}
        if variant.outputs[0].shape != call.tensors[0].shape:
            continue  # it changes the shape, and writes nothing
        if variant.kind != "dtype":
            for layout in LAYOUTS:
                if differs_when(layout, call.tensors[0]):
                    yield call, {"ask": "view", "layout": layout}
        if index == 0:
            yield call, {"ask": "to_static"}


def trials(case: Case) -> Iterator[Trial]:
    call, ask = replace(case.call, on_copy=False), case.params["ask"]
    results = baseline(call)
    if ask == "inputs":
        yield Trial(leaves_inputs_alone, call)
        return
    require_repeatable(call)
    if ask == "twin":
        twin = replace(call, api=case.params["twin"])
        if not runs(twin):
            raise NotRun("it has no out-of-place twin that takes this call")
        if baseline(twin)[0].size != call.tensors[0].size:
            raise NotApplicable  # the twin broadcasts the target, which no in-place op can
        arguments = {"twin": twin, "wrt": list(case.params["wrt"])}
        yield Trial(agrees_with_twin, call, arguments, expected=f"what {twin.api} gives")
    elif ask == "view":
        layout = case.params["layout"]
        if not can_view(arrays_for(call)[0], layout):
            raise NotRun("this build makes a copy, not a view")
        cause = shared_cause(case.call, [0], results)
        how = f"with {call.tensors[0].name} as a view ({layout})"
        yield Trial(
            writes_through_view,
            call,
            {"layout": layout},
            "on a view",
            how,
            "the same as on a copy",
            cause=cause,
        )
    elif not np.array_equal(results[0], arrays_for(call)[0]):
        how = "under to_static(full_graph=True)"
        yield Trial(updates_under_to_static, call, {}, "under to_static", how, cause="to_static")


def leaves_inputs_alone(call: Function, inputs: list[Array]) -> None:
    tensors = tensors_of(inputs)
    call(*tensors)
    require_same("changes its input", [*map(values_of, tensors)], [*map(values_of, tensors_of(inputs))], 0)


def agrees_with_twin(call: Function, inputs: list[Array], twin: Function, wrt: list[int]) -> None:
    ours, theirs = tensors_of(inputs, wrt), tensors_of(inputs, wrt)
    target, want = ours[0].clone(), outputs_of(twin(*theirs))[0]
    call(target, *ours[1:])
    if target.dtype not in (want.dtype, ours[0].dtype):
        raise Defect("leaves its target in a wrong dtype", f"{target.dtype}", f"{want.dtype}")
    tolerance = 0.05 if target.element_size() < 4 and target.is_floating_point() else 1e-3
    got = values_of(target)
    require_same("differs from its twin", [got], [values_of(want).astype(got.dtype)], tolerance)
    if wrt and not want.stop_gradient:
        backward([want])
        backward([target])
        require_same("gives a wrong gradient", gradients_of(ours, wrt), gradients_of(theirs, wrt), tolerance)


def writes_through_view(call: Function, inputs: list[Array], layout: str) -> None:
    want = evaluate(call, inputs)[0]
    view, base = view_of(inputs[0], layout)
    before = values_of(base)
    call(view, *tensors_of(inputs[1:]))
    require_same("gives a wrong result", [values_of(view)], [want])
    if view.dtype == base.dtype:
        viewed = before.T if layout == "transposed" else before[(..., 0) if layout == "stepped" else (1, ...)]
        viewed[...] = want
        require_same("leaves wrong values in the viewed tensor", [values_of(base)], [before])


def updates_under_to_static(call: Function, inputs: list[Array]) -> Exception | None:
    want = evaluate(call, inputs)[0]
    try:
        got = paddle.jit.to_static(first_after(call), full_graph=True)(tensors_of(inputs))
    except Exception as refusal:
        return refusal
    require_same("leaves its target unchanged or wrong", [values_of(got)], [want])
    return None


def first_after(call: Function) -> Function:
    def program(tensors):  # type: ignore[no-untyped-def]  # to_static compiles its source
        call(*tensors)
        return tensors[0]

    paddle.jit.not_to_static(call)
    return program
