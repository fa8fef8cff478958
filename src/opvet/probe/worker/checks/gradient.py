"""Backward fails, or disagrees with finite differences; or the call does not even survive.

Each call runs in float64, and in complex128 where it takes complex input. It runs again with zeros among its
values, with each input as the only one that wants a gradient and as the only one that is frozen, and with a
scalar argument as a tensor that wants one. A slope counts only where four one-sided differences agree, so
kinks and ties raise no alarm. A symmetric input is moved symmetrically, and an output of arbitrary sign or
phase is judged by its magnitude. An input that never gets a gradient, such as a label, is left alone.

A call that kills the process with no check's condition added is reported here too.

Remedy: correct the grad kernel. Any of its outputs may be null, dividing the result by an input is wrong at
zero, and a complex gradient needs the conjugate of the derivative.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model import conditions
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import HasShape, Present, same_gradients
from opvet.probe.model.observation import Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import ANY_STAGE, ROUNDS_TO_DIE, Program
from opvet.probe.model.settings import Settings
from opvet.probe.worker.slopes import broken_slopes, with_zeros

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_COARSE = ("float32", "float16", "bfloat16", "complex64")


@dataclass(frozen=True)
class Gradient(Check):
    name = "gradient"
    rank = 50

    at_zero: bool = False

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        for variant in operator.variants:
            call = variant.call.in_double
            if not variant.differentiable or not call.trainable_inputs:
                continue
            if variant.kind == "dtype" and not (call.is_complex and variant.gradients):
                continue  # a missing grad kernel is for grad-dtype to report
            program = Program(call, call.trainable_inputs, magnitudes=operator.magnitudes_of(variant))
            yield Case(cls(), program)
            if variant.gradients and not call.is_complex:
                yield Case(cls(at_zero=True), program)
            yield from (
                Case(cls(), p) for p in conditions.with_some_frozen(replace(program, wrt=variant.gradients))
            )

    def examine(self, program: Program, lab: Lab) -> None:
        if not (lab.guarded or self.at_zero or program.frozen or program.call.is_complex):
            # Without guard pages, a write past the end of a buffer kills only when that memory is used again.
            lab.hold(Trial(replace(program.forward, rounds=ROUNDS_TO_DIE), may_refuse=ANY_STAGE))
        if lab.attempt(program.forward).error:
            raise NotRun("it does not run in float64")
        if self.at_zero:
            program = replace(program, call=with_zeros(program.call))
        if any(output.dtype in _COARSE for output in lab.reference(program.forward).outputs):
            raise NotRun("its result is too coarse for finite differences")
        shapes = [
            HasShape("gives a misshapen gradient", Subject("gradient", i), program.call.tensors[i].shape)
            for i in program.wrt
        ]
        trial = Trial(program, shapes, when="at zero" if self.at_zero else "", expected="a gradient")
        seen = lab.hold(trial)
        if seen.error:
            return
        suspects = list(seen.gradients)
        if program.frozen:
            # The call with nothing frozen is a case of its own, so only what differs from it is measured.
            whole = lab.attempt(replace(program, wrt=program.call.trainable_inputs))
            changed = [
                e.subject
                for e in same_gradients("", whole)
                if e.subject.index in program.wrt and e.violation(seen)
            ]
            lab.hold(replace(trial, expect=[Present("gives no gradient", subject) for subject in changed]))
            suspects = suspects if whole.error else [subject.index for subject in changed]
        lab.hold(replace(trial, expect=broken_slopes(lab, program, seen, suspects, "gives a wrong gradient")))
