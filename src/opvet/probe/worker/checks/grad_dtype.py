"""A float or complex dtype runs forward but not backward.

Training in that dtype then fails halfway through a step. Only operators whose backward works in some other
dtype are judged. The gradient must also come back in its input's dtype.

Remedy: add the dtype to the grad kernel's registration.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opvet.probe.worker.case import Call, Case, Operator
from opvet.probe.worker.kit import Array, Defect, Function, backward, outputs_of, tensors_of
from opvet.probe.worker.trial import Trial, baseline
from opvet.probe.worker.variations import data_inputs, form_without_dtype


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    working = {form_without_dtype(v.call): v.gradients for v in operator.variants if v.gradients}
    varied = {form_without_dtype(v.call) for v in operator.variants if v.kind == "dtype"}
    for variant in operator.variants:
        form = form_without_dtype(variant.call)
        wrt = [i for i in working.get(form, ()) if variant.call.tensors[i].floating]
        if wrt and variant.differentiable and (form in varied or not varied):
            yield variant.call, {"wrt": wrt}


def trials(case: Case) -> Iterator[Trial]:
    baseline(case.call)
    dtype = case.call.tensors[data_inputs(case.call)[0]].dtype
    expected = f"a {dtype} gradient, since forward runs"
    yield Trial(backward_runs, case.call, case.params, f"for {dtype}", "then backward", expected)


def backward_runs(call: Function, inputs: list[Array], wrt: list[int]) -> None:
    tensors = tensors_of(inputs, wrt)
    backward(outputs_of(call(*tensors)))
    for tensor in (tensors[i] for i in wrt):
        got = None if tensor.grad is None else tensor.grad.dtype
        if got != tensor.dtype:
            raise Defect("gives no gradient of its input's dtype", f"{got}", f"{tensor.dtype}")
