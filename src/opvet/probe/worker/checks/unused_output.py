"""Backward fails when only one output of a multi-output operator is used.

An unused output has no gradient tensor, and a kernel that reads it anyway crashes. Backward runs through
each output alone, and must give what it gives when the other outputs have a gradient of zeros.

Remedy: mark the incoming gradients optional, or have the grad node fill missing ones with zeros.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import paddle

from opvet.probe.worker.case import Call, Case, Operator
from opvet.probe.worker.kit import (
    Array,
    Function,
    backward,
    gradients_of,
    outputs_of,
    require_same,
    tensors_of,
    weights_for,
)
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial, baseline

_MOST_OUTPUTS_TRIED = 4


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    for variant in operator.variants:
        if len(variant.differentiable) > 1 and (variant.gradients or variant.kind != "dtype"):
            tried = variant.differentiable[: _MOST_OUTPUTS_TRIED - 1] + variant.differentiable[-1:]
            for used in tried:
                yield variant.call, {"used": used, "wrt": variant.gradients}


def trials(case: Case) -> Iterator[Trial]:
    used, wrt = case.params["used"], list(case.params["wrt"])
    if len(baseline(case.call)) <= max(used, 1):
        raise NotApplicable
    if not wrt:
        raise NotRun("backward fails even through all its outputs")
    spec = case.call.tensors[wrt[0]]
    yield Trial(
        backward_through_one,
        case.call,
        {"used": used, "wrt": wrt},
        when="when an output is unused",
        how=f"backward through output {used} only",
        expected=f"a {spec.dtype}{list(spec.shape)} gradient",
    )


def backward_through_one(call: Function, inputs: list[Array], used: int, wrt: list[int]) -> None:
    alone, padded = tensors_of(inputs, wrt), tensors_of(inputs, wrt)
    backward([outputs_of(call(*alone))[used]])
    outputs = outputs_of(call(*padded))
    backward(
        outputs, lambda output: weights_for(output) if output is outputs[used] else paddle.zeros_like(output)
    )
    require_same("gives a wrong gradient", gradients_of(alone, wrt), gradients_of(padded, wrt))
