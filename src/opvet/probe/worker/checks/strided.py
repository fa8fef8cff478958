"""An operator gives another result for a view than for a contiguous tensor of the same values.

Each input, shape and index tensors too, is passed as a transposed, a stepped and an offset view. So are the
incoming gradients. The call also runs with `FLAGS_use_stride_kernel` off, where a clean refusal is allowed.

Remedy: make the tensor contiguous before reading its buffer, or honour its strides and offset.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.case import Call, Case, Operator
from opvet.probe.worker.kit import (
    Array,
    Function,
    Tensor,
    backward,
    differentiable,
    evaluate,
    gradients_of,
    outputs_of,
    require_same,
    tensors_of,
    values_of,
)
from opvet.probe.worker.trial import NotRun, Trial, baseline, require_repeatable
from opvet.probe.worker.views import LAYOUTS, can_view, differs_when, shared_cause, view_of


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    for turn, variant in enumerate(operator.variants):
        call, wrt = variant.call, variant.gradients
        if variant.kind == "dtype" and call.tensors[0].dtype not in ("complex64", "int64", "bool"):
            continue
        together = variant.kind in ("option", "dtype")
        # An example takes every layout, input by input. Its many variants take turns.
        layouts = [each for each in LAYOUTS if any(differs_when(each, spec) for spec in call.tensors)]
        for layout in [layouts[turn % len(layouts)]] if together and layouts else LAYOUTS:
            viewed = [i for i, spec in enumerate(call.tensors) if differs_when(layout, spec)]
            for chosen in [viewed] if together and viewed else [[i] for i in viewed]:
                yield call, {"part": "inputs", "layout": layout, "viewed": chosen, "wrt": wrt}
            if wrt and any(differs_when(layout, variant.outputs[i]) for i in variant.differentiable):
                yield call, {"part": "gradients", "layout": layout, "wrt": wrt}
        if variant.kind != "dtype":
            yield call, {"part": "flag", "wrt": wrt}


def trials(case: Case) -> Iterator[Trial]:
    call, part, wrt = case.call, case.params["part"], list(case.params["wrt"])
    require_repeatable(call)
    results = baseline(call)
    if part == "flag":
        how = "with FLAGS_use_stride_kernel=0"
        yield Trial(same_without_stride_kernels, call, {"wrt": wrt}, "with stride kernels off", how)
        return
    layout = case.params["layout"]
    if part == "gradients":
        if not can_view(results[0], layout):
            raise NotRun("this build makes a copy, not a view")
        arguments = {"wrt": wrt, "layout": layout}
        how = f"backward from {_a(layout)} gradient"
        yield Trial(same_for_gradient_views, call, arguments, "when the incoming gradient is a view", how)
        return
    viewed, inputs = case.params["viewed"], arrays_for(call)
    if not all(can_view(inputs[i], layout) for i in viewed):
        raise NotRun("this build makes a copy, not a view")
    how = f"with {', '.join(call.tensors[i].name for i in viewed)} as {_a(layout)} view"
    arguments = {"viewed": viewed, "layout": layout}
    expected = "the result for contiguous inputs"
    cause = shared_cause(call, viewed, results)
    # Not every view can take another shape in place.
    raising = "warning" if call.on_copy and results[0].shape != inputs[0].shape else "error"
    direct = replace(call, on_copy=False)
    yield Trial(
        same_for_views, direct, arguments, "on a view", how, expected, raising_severity=raising, cause=cause
    )
    if wrt:
        arguments = {**arguments, "wrt": wrt}
        yield Trial(same_gradients_for_views, call, arguments, "on a view", f"{how}, then backward", expected)


def _a(layout: str) -> str:
    return f"an {layout}" if layout == "offset" else f"a {layout}"


def with_views(inputs: list[Array], viewed: list[int], layout: str, wrt: Any = ()) -> list[Tensor]:
    tensors = tensors_of(inputs, wrt)
    for i in viewed:
        tensors[i] = view_of(inputs[i], layout)[0].detach()
        tensors[i].stop_gradient = i not in wrt
    return tensors


def same_for_views(call: Function, inputs: list[Array], viewed: list[int], layout: str) -> Exception | None:
    want = evaluate(call, inputs)
    try:
        got = outputs_of(call(*with_views(inputs, viewed, layout)))
    except Exception as error:
        if re.search("contiguous|stride|be viewed", str(error).split("(at ")[0]):
            return error  # it says that it does not take such a view
        raise
    require_same("gives a wrong result", [values_of(output) for output in got], want)
    return None


def same_gradients_for_views(
    call: Function, inputs: list[Array], viewed: list[int], layout: str, wrt: list[int]
) -> Exception | None:
    plain, views = tensors_of(inputs, wrt), with_views(inputs, viewed, layout, wrt)
    backward(outputs_of(call(*plain)))
    try:
        outputs = outputs_of(call(*views))
    except Exception as refusal:
        return refusal
    backward(outputs)
    require_same("gives a wrong gradient", gradients_of(views, wrt), gradients_of(plain, wrt))
    return None


def same_for_gradient_views(call: Function, inputs: list[Array], wrt: list[int], layout: str) -> None:
    plain, viewed = tensors_of(inputs, wrt), tensors_of(inputs, wrt)
    backward(outputs_of(call(*plain)))
    outputs = outputs_of(call(*viewed))
    for output in differentiable(outputs):  # backward() would copy a view; a hook hands it on as it is
        output.register_hook(lambda gradient: view_of(gradient.numpy(), layout)[0])
    backward(outputs)
    require_same("gives a wrong gradient", gradients_of(viewed, wrt), gradients_of(plain, wrt))


def same_without_stride_kernels(call: Function, inputs: list[Array], wrt: list[int]) -> Exception | None:
    def result() -> list[Array]:
        return evaluate(call, inputs)

    def gradient() -> list[Array]:
        tensors = tensors_of(inputs, wrt)
        if wrt:
            backward(outputs_of(call(*tensors)))
        return gradients_of(tensors, wrt)

    for run in (result, gradient):
        try:
            want = run()
            paddle.set_flags({"FLAGS_use_stride_kernel": False})
            got = run()
        except Exception as refusal:
            return refusal
        finally:
            paddle.set_flags({"FLAGS_use_stride_kernel": True})
        require_same(f"gives a wrong {run.__name__}", got, want)
    return None
