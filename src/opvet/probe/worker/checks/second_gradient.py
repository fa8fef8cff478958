"""The gradient of a gradient fails, or disagrees with finite differences of the first gradient.

Each call runs in float64, or a custom op's in its own dtype: with its broadcast forms, and with each input as
the only one that wants a gradient and as the only one that is frozen. The first gradient is that of the
squared sum of the result, as in a gradient penalty. An op that says it has no second gradient is not at
fault, and where the first gradient is wrong, `gradient` reports that.

Remedy: correct the double grad kernel or its composite rule. Any of its inputs and outputs may be null, and a
broadcast operand's gradient must be summed back to its shape.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model import conditions
from opvet.probe.model.call import is_custom
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import Expectation, HasShape
from opvet.probe.model.observation import Observation, Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Derivative, Program
from opvet.probe.model.settings import Settings
from opvet.probe.worker.given_gradient import own_sum, wrong_slopes
from opvet.probe.worker.slopes import broken_slopes
from opvet.target.messages import NO_SECOND_GRADIENT

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class SecondGradient(Check):
    name = "second-gradient"
    rank = 160
    yields_lead = True

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if operator.arbitrary_phase or (operator.is_wrapper and not settings.thorough):
            return
        for variant in operator.variants:
            if variant.gradients and variant.kind != "dtype" and not variant.call.is_complex:
                program = variant.program if is_custom(operator.api) else variant.program.in_double
                frozen = conditions.with_some_frozen(program) if variant.is_basic else []
                yield from (Case(cls(), each) for each in [program, *frozen])

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        first = lab.reference(program)
        outputs = [output for output in first.outputs if output.differentiable]
        is_precise = {output.dtype for output in outputs} == {"float64"}
        if not (program.wrt and outputs and (is_precise or program.call.is_custom)):
            return
        second = replace(
            program, derivative=Derivative(program.wrt, tuple(output.path for output in outputs))
        )
        built = lab.attempt(second.forward)
        if built.error:
            raise NotRun("it has no second gradient")
        shapes = [
            HasShape(
                "gives a misshapen second gradient", Subject("gradient", i), program.call.tensors[i].shape
            )
            for i in program.wrt
        ]
        trial = Trial(
            second,
            when="for a second gradient",
            expected="a gradient of the gradient",
            limit=NO_SECOND_GRADIENT,
            condition="second",
        )
        if program.frozen and lab.observe(trial).error and _lacks_one(second, lab):
            raise NotRun("it has no second gradient")
        seen = lab.hold(trial)
        if seen.error:
            return
        lab.hold(replace(trial, expect=shapes, when=""))
        # Paddle raises for an op of its own that has none, and gives None for a custom op.
        if not second.starts_from(seen.outputs) or (program.call.is_custom and not seen.gradients):
            raise NotRun("it has no second gradient")
        if broken := _broken(second, seen, lab):
            if _broken(program, first, lab):
                raise NotRun("its first gradient is wrong")
            lab.hold(replace(trial, expect=broken, when=""))


def _broken(program: Program, seen: Observation, lab: Lab) -> list[Expectation]:
    fault = "gives a wrong second gradient"
    if program.call.is_custom:
        return wrong_slopes(program, seen, own_sum(program, seen, lab), lab, fault)
    return broken_slopes(lab, program, seen, program.wrt, fault)


def _lacks_one(second: Program, lab: Lab) -> bool:
    """Whether the op says so with nothing frozen. Freezing then only changes the error."""
    assert second.derivative is not None
    inputs = second.call.trainable_inputs
    error = lab.attempt(
        replace(second, wrt=inputs, derivative=replace(second.derivative, inputs=inputs))
    ).error
    return bool(error and re.search(NO_SECOND_GRADIENT, error.message))
