"""A float or complex dtype runs forward but not backward.

Training in that dtype then fails halfway through a step. Only operators whose backward works in some other
dtype are judged. The gradient must also come back in its input's dtype, and with other inputs frozen too.

Remedy: add the dtype to the grad kernel's registration.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model import conditions
from opvet.probe.model.call import Call
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import Expectation, HasDtype, Present
from opvet.probe.model.observation import Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Program
from opvet.probe.model.settings import Settings

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class GradDtype(Check):
    name = "grad-dtype"
    rank = 40

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        working = {_form(v.call): v.gradients for v in operator.variants if v.gradients}
        varied = {_form(v.call) for v in operator.variants if v.kind == "dtype"}
        for variant in operator.variants:
            form = _form(variant.call)
            wrt = tuple(i for i in working.get(form, ()) if variant.call.tensors[i].floating)
            if wrt and variant.differentiable and (form in varied or not varied):
                program = Program(variant.call, wrt)
                more = (
                    conditions.with_some_frozen(program)
                    if variant.gradients and variant.kind == "dtype"
                    else []
                )
                yield from (Case(cls(), each) for each in [program, *more])

    def examine(self, program: Program, lab: Lab) -> None:
        lab.reference(program.forward)
        wanted = list(program.wrt)
        if program.frozen:  # what goes wrong in every dtype is for `gradient` to report
            double = lab.attempt(replace(program, call=program.call.in_double))
            if double.error:
                raise NotRun("with these inputs frozen, backward fails in float64 too")
            wanted = list(double.gradients)
        tensors, fault = program.call.tensors, "gives no gradient of its input's dtype"
        expect: list[Expectation] = []
        for i in wanted:
            gradient = Subject("gradient", i)
            expect += [Present(fault, gradient), HasDtype(fault, gradient, (tensors[i].dtype,))]
        dtype = tensors[program.call.data_inputs[0]].dtype
        lab.hold(
            Trial(program, expect, when=f"for {dtype}", expected=f"a {dtype} gradient, since forward runs")
        )


def _form(call: Call) -> str:
    """The same for all the dtype variants of one call."""
    return repr(call.fill([spec.shape for spec in call.tensors]))
