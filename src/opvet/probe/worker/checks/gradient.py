"""Backward fails, or disagrees with finite differences; or forward does not even survive.

Each call runs in float64, and in complex128 where it takes complex input. It runs again with zeros among
its values, and with each input as the only one that wants a gradient. A slope counts only where four
one-sided differences agree, so kinks and ties raise no alarm. A symmetric input is moved symmetrically,
and an input that gets no gradient at all, such as a label, is left alone.

Remedy: correct the grad kernel. Dividing the result by an input is wrong at zero, and a complex gradient
needs the conjugate of the derivative.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from opvet.probe.worker.case import REPEATS_TO_DIE, Call, Case, Operator
from opvet.probe.worker.kit import (
    Array,
    Defect,
    Function,
    backward,
    differentiable,
    evaluate,
    outputs_of,
    tensors_of,
    values_of,
    weights_for,
)
from opvet.probe.worker.slopes import symmetric_inputs, with_zeros, wrong_slope
from opvet.probe.worker.trial import NotRun, Trial, baseline
from opvet.probe.worker.variations import in_double, is_complex


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    for variant in operator.variants:
        call = variant.call
        wrt = [i for i, spec in enumerate(call.tensors) if spec.trainable]
        if not variant.differentiable or not wrt:
            continue
        if variant.kind == "dtype" and not (is_complex(call) and variant.gradients):
            continue  # a missing grad kernel is for grad-dtype to report
        yield in_double(call), {"wrt": wrt, "zeros": False}
        if variant.gradients and not is_complex(call):
            yield in_double(call), {"wrt": wrt, "zeros": True}
        if variant.kind in ("example", "shape") and len(variant.gradients) > 1:
            for alone in variant.gradients:
                yield in_double(call), {"wrt": [alone], "zeros": False}


def trials(case: Case) -> Iterator[Trial]:
    call, wrt = case.call, list(case.params["wrt"])
    alone = len(wrt) < sum(spec.trainable for spec in call.tensors)
    if not (case.params["zeros"] or alone or is_complex(call)):
        yield Trial(forward_survives, call)
    try:
        baseline(call)
    except NotRun:
        raise NotRun("it does not run in float64") from None
    when = "for complex input" if is_complex(call) else ""
    if case.params["zeros"]:
        call, when = with_zeros(call), "at zero"
    if any(array.dtype.kind in "fc" and array.real.itemsize < 8 for array in baseline(call)):
        raise NotRun("its result is too coarse for finite differences")
    how = "then backward"
    if alone:
        how += f" to input {wrt[0]} alone"
    arguments = {"wrt": wrt, "symmetric": symmetric_inputs(call)}
    yield Trial(agrees_with_differences, call, arguments, when, how, "a gradient")


def forward_survives(call: Function, inputs: list[Array]) -> None:
    """A write past the end of a buffer kills only when that memory is used again."""
    with contextlib.suppress(Exception):
        for _ in range(REPEATS_TO_DIE):
            evaluate(call, inputs)


def agrees_with_differences(
    call: Function, inputs: list[Array], wrt: list[int], symmetric: list[int]
) -> None:
    tensors = tensors_of(inputs, wrt)
    outputs = outputs_of(call(*tensors))
    weights = {k: values_of(weights_for(o)) for k, o in enumerate(outputs) if differentiable([o])}
    if weights:
        backward(outputs)
    gradients = {i: values_of(tensors[i].grad) for i in wrt if tensors[i].grad is not None}
    for i, gradient in gradients.items():
        if gradient.shape != inputs[i].shape:
            raise Defect(
                "gives a misshapen gradient", f"{gradient.shape} for input {i}", f"{inputs[i].shape}"
            )
    if wrong := wrong_slope(call, inputs, weights, gradients, symmetric):
        raise Defect("gives a wrong gradient", *wrong)
